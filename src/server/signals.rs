//! The signals that the server answers.

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGTERM and Ctrl-C.
pub(crate) struct Stops(#[cfg(unix)] [Signal; 2]);

#[cfg(unix)]
impl Stops {
    /// Listens from now on, so that a signal during start-up is not lost.
    pub(crate) fn listen() -> Result<Self, String> {
        Ok(Self([listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?]))
    }

    pub(super) async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(not(unix))]
impl Stops {
    pub(crate) fn listen() -> Result<Self, String> {
        Ok(Self())
    }

    pub(super) async fn next(&mut self) {
        tokio::signal::ctrl_c().await.ok();
    }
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
