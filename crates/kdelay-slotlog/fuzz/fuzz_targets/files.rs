//! No bytes in the data directory panic the code that opens it.
#![no_main]

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use kdelay_slotlog::{Disk, Extent, PAYLOAD_OVERHEAD, SlotFiles, SlotId};

/// Holds a checkpoint, an index and payloads, and takes no writes.
struct Fixed([(&'static str, Vec<u8>); 3]);

impl Disk for Fixed {
    fn read(&self, name: &str, ranges: &[Range<u64>], out: &mut Vec<u8>) -> io::Result<()> {
        let (_, bytes) = self.0.iter().find(|file| file.0 == name).ok_or(ErrorKind::NotFound)?;
        for range in ranges {
            out.extend(
                bytes
                    .get(range.start as usize..range.end as usize)
                    .ok_or(ErrorKind::UnexpectedEof)?,
            );
        }
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        Ok(self.0.iter().map(|(name, bytes)| (name.to_string(), bytes.len() as u64)).collect())
    }

    fn write(&self, _: &str, _: u64, _: &[u8]) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn truncate(&self, name: &str, _: u64) -> io::Result<()> {
        self.write(name, 0, &[])
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        self.write(name, 0, &[])
    }

    fn rename(&self, name: &str, _: &str) -> io::Result<()> {
        self.write(name, 0, &[])
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.write(name, 0, &[])
    }
}

fn section(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32).to_le_bytes(), body].concat()
}

/// The wide form of a variable-length integer.
fn number(value: u32) -> Vec<u8> {
    [&[252][..], &value.to_le_bytes()].concat()
}

// The input is the checkpoint's image, the index and the payloads. Lengths and checksums are made
// to fit, or nothing would get past them.
libfuzzer_sys::fuzz_target!(|parts: (&[u8], &[u8], &[u8])| {
    let (index, payloads) = ([b"KDIX\x01", parts.1].concat(), [b"KDPL\x01", parts.2].concat());
    let lengths = [payloads.len() as u32, index.len() as u32, crc32fast::hash(&index)].map(number);
    let image = section(0, &[parts.0, &[0; 16]].concat());
    let mut checkpoint =
        [b"KDCP\x01".to_vec(), image, section(1, &[vec![1, 0], lengths.concat()].concat())]
            .concat();
    checkpoint.extend(crc32fast::hash(&checkpoint).to_le_bytes());
    let disk = Fixed([
        ("checkpoint", checkpoint),
        ("0000000000.index", index),
        ("0000000000.payloads", payloads),
    ]);

    let Ok(Some((files, _))) = SlotFiles::open(Arc::new(disk), Default::default()) else { return };
    let mut position = 0_u32;
    for (entry, _) in files.index(SlotId(0)).unwrap_or_default() {
        let (payload_bytes, serial) = (entry.payload_bytes % 4_096, entry.message.serial);
        if let Ok(read) = files.read(&[Extent { slot: SlotId(0), position, payload_bytes, serial }])
        {
            assert_eq!(read[0].len(), payload_bytes as usize);
        }
        position += payload_bytes + PAYLOAD_OVERHEAD;
    }
});
