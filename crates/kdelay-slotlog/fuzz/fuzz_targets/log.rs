//! No bytes in `T.state` or `T.ids` panic their decoders, and what decodes survives another trip.
#![no_main]

use kdelay_slotlog::{Assembler, Frame, LogOffset, Notice, Payload};

/// With a sound checksum, or nothing would get past it.
fn sealed(preamble: &[u8], sections: &[u8]) -> Vec<u8> {
    let mut bytes = [preamble, sections].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(frame) = Frame::decode(&sealed(b"KDFR\x01", data).into()) {
        let again = Frame::decode(&frame.encode().into()).unwrap();
        assert_eq!(
            (again.header, again.removed, again.inserted),
            (frame.header, frame.removed, frame.inserted)
        );
    }
    if let Ok(notice) = Notice::decode(&sealed(b"KDID\x01", data)) {
        assert_eq!(Notice::decode(&notice.encode()), Ok(notice));
    }
    if let Ok(payload) = Payload::decode(data) {
        let mut again = Vec::new();
        Payload::encode(&payload.meta, payload.request(), &mut again);
        assert_eq!(Payload::decode(&again), Ok(payload));
    }
    let mut assembler = Assembler::default();
    for record in data.chunks(12) {
        let _ = assembler.push(LogOffset(0), record.get(..8), record.get(8..));
    }
});
