//! What must hold for any bytes that a vendor sends.

use super::common::framing::{Decoder, Framed};
use super::common::sse::{SseDecoder, SseEvent};
use super::{Fault, Step};
pub(crate) use super::{
    a2a::fuzz as a2a, ag_ui::fuzz as ag_ui, chat::fuzz as chat, dify::fuzz as dify, maiagent::fuzz as maiagent,
    messages::fuzz as messages, rebyte::fuzz as rebyte, responses::fuzz as responses,
};

/// The events are the same however the bytes are cut, and none passes the limit.
pub(crate) fn framing(input: &[u8]) {
    const LIMIT: usize = 200;
    let [whole, cut] = chunk_sizes(input).map(|size| {
        let (mut decoder, mut events) = (SseDecoder::new(LIMIT), Vec::new());
        let mut keep = |event: SseEvent<'_>| {
            assert!((1..=LIMIT).contains(&event.data.len()));
            events.push((event.name.to_vec(), event.data.to_vec()));
            Ok::<_, Fault>(())
        };
        let fed = input.chunks(size).try_for_each(|chunk| decoder.feed(chunk, &mut keep));
        (fed.and_then(|()| decoder.finish(&mut keep)).is_ok(), events)
    });
    assert_eq!(whole, cut);
}

/// The steps are the same however the bytes are cut. A reply that succeeds has one end marker, and that comes last.
pub(super) fn decoding<D: Decoder>(input: &[u8], decoder: impl Fn() -> D) {
    let [whole, cut] = chunk_sizes(input).map(|size| {
        let (mut framed, mut steps) = (Framed::new(!input.starts_with(b"{"), 1 << 20, decoder()), Vec::new());
        let fed = input.chunks(size).try_for_each(|chunk| framed.feed(chunk, &mut steps));
        let ending = fed.and_then(|()| framed.finish(&mut steps));
        let end = steps.iter().position(|step| matches!(step, Step::End(_)));
        assert_eq!(end.map(|at| at + 1), ending.is_ok().then_some(steps.len()));
        format!("{steps:?} {ending:?}")
    });
    assert_eq!(whole, cut);
}

fn chunk_sizes(input: &[u8]) -> [usize; 2] {
    [input.len().max(1), input.len() % 17 + 1]
}
