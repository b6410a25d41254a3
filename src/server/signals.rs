//! The signals that the server answers.

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Listens from now on, so that a signal during start-up is not lost.
#[cfg(unix)]
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>, String> {
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>, String> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

pub(super) struct Hangups(#[cfg(unix)] Signal);

#[cfg(unix)]
impl Hangups {
    pub(super) fn listen() -> Result<Self, String> {
        listen(SignalKind::hangup()).map(Self)
    }

    pub(super) async fn next(&mut self) {
        self.0.recv().await;
    }
}

#[cfg(not(unix))]
impl Hangups {
    pub(super) fn listen() -> Result<Self, String> {
        Ok(Self())
    }

    pub(super) async fn next(&mut self) {
        std::future::pending().await
    }
}

#[cfg(unix)]
fn listen(kind: SignalKind) -> Result<Signal, String> {
    signal(kind).map_err(|cause| format!("cannot listen for signals: {cause}"))
}
