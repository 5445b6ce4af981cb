//! Turns stored types into bytes, and wraps them in a versioned, checksummed envelope.
//!
//! Invariant: decoding any bytes returns, and allocates no more than [`SIZE_LIMIT`].

use bincode::config::{self, Config};
use bincode::error::EncodeError;
pub(crate) use bincode::{BorrowDecode, Decode, Encode};

const SIZE_LIMIT: usize = 256 << 20;
pub(crate) const VERSION: u8 = 1;
pub(crate) const PREAMBLE_BYTES: u64 = 5;
/// A reader passes over unknown sections from this tag up, and refuses unknown ones below it.
const FIRST_SKIPPABLE_TAG: u8 = 128;

pub(crate) type Magic = [u8; 4];

/// Why stored bytes could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("it was written by a newer version of kdelay")]
    Newer,
    #[error("it was not written by kdelay")]
    Foreign,
    #[error("it is damaged ({0})")]
    Damaged(&'static str),
}

fn config() -> impl Config {
    config::standard().with_limit::<SIZE_LIMIT>()
}

struct Appender<'a>(&'a mut Vec<u8>);

impl bincode::enc::write::Writer for Appender<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

#[inline]
pub(crate) fn put(out: &mut Vec<u8>, value: impl Encode) {
    bincode::encode_into_writer(value, Appender(out), config()).expect("a Vec takes any bytes");
}

/// Decodes one value from the front of `bytes`, and moves past it.
#[inline]
pub(crate) fn take<'a, T: BorrowDecode<'a, ()>>(bytes: &mut &'a [u8]) -> Result<T, DecodeError> {
    let (value, used) =
        bincode::borrow_decode_from_slice(bytes, config()).map_err(|error| match error {
            // A checksum has held, so somebody meant it.
            bincode::error::DecodeError::UnexpectedVariant { .. } => DecodeError::Newer,
            _ => DecodeError::Damaged("a field does not decode"),
        })?;
    *bytes = &bytes[used..];
    Ok(value)
}

pub(crate) fn preamble(magic: Magic) -> [u8; 5] {
    [magic[0], magic[1], magic[2], magic[3], VERSION]
}

pub(crate) fn strip_preamble(magic: Magic, bytes: &[u8]) -> Result<&[u8], DecodeError> {
    match bytes.strip_prefix(&magic) {
        Some([VERSION, rest @ ..]) => Ok(rest),
        Some([version, ..]) if *version > VERSION => Err(DecodeError::Newer),
        _ => Err(DecodeError::Foreign),
    }
}

/// Writes magic, version, sections and checksum.
pub(crate) struct EnvelopeWriter(Vec<u8>);

impl EnvelopeWriter {
    pub(crate) fn new(magic: Magic, capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.extend_from_slice(&preamble(magic));
        Self(bytes)
    }

    pub(crate) fn raw_section(&mut self, tag: u8, write: impl FnOnce(&mut Vec<u8>)) {
        self.0.extend_from_slice(&[tag, 0, 0, 0, 0]);
        let start = self.0.len();
        write(&mut self.0);
        let length = u32::try_from(self.0.len() - start).expect("sections are far below 4 GiB");
        self.0[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }

    pub(crate) fn section(&mut self, tag: u8, value: impl Encode) {
        self.raw_section(tag, |out| put(out, value));
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        let checksum = crc32fast::hash(&self.0);
        self.0.extend_from_slice(&checksum.to_le_bytes());
        self.0
    }
}

/// The sections of an envelope whose checksum held.
pub(crate) struct Envelope<'a> {
    known: Vec<Option<&'a [u8]>>,
    skippable: Vec<(u8, &'a [u8])>,
}

impl<'a> Envelope<'a> {
    /// Opens an envelope whose known tags are those below `known_tags`.
    pub(crate) fn open(magic: Magic, known_tags: u8, bytes: &'a [u8]) -> Result<Self, DecodeError> {
        const CUT_SHORT: DecodeError = DecodeError::Damaged("it is cut short");
        strip_preamble(magic, bytes)?;
        let (covered, checksum) = bytes.split_last_chunk::<4>().ok_or(CUT_SHORT)?;
        if crc32fast::hash(covered) != u32::from_le_bytes(*checksum) {
            return Err(DecodeError::Damaged("its checksum is wrong"));
        }
        let mut rest = strip_preamble(magic, covered)?;
        let (mut known, mut skippable) = (vec![None; known_tags.into()], Vec::new());
        while let Some((&tag, after_tag)) = rest.split_first() {
            let (length, body) = after_tag.split_first_chunk::<4>().ok_or(CUT_SHORT)?;
            let (body, after) =
                body.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or(CUT_SHORT)?;
            match known.get_mut(usize::from(tag)) {
                Some(section) => *section = Some(body),
                None if tag < FIRST_SKIPPABLE_TAG => return Err(DecodeError::Newer),
                None => skippable.push((tag, body)),
            }
            rest = after;
        }
        Ok(Self { known, skippable })
    }

    pub(crate) fn raw(&self, tag: u8) -> Option<&'a [u8]> {
        let skippable = || self.skippable.iter().rfind(|it| it.0 == tag).map(|it| it.1);
        self.known.get(usize::from(tag)).copied().unwrap_or_else(skippable)
    }

    pub(crate) fn required<T: BorrowDecode<'a, ()>>(&self, tag: u8) -> Result<T, DecodeError> {
        take(&mut self.raw(tag).ok_or(DecodeError::Damaged("a section is missing"))?)
    }

    pub(crate) fn or_default<T>(&self, tag: u8) -> Result<T, DecodeError>
    where
        T: BorrowDecode<'a, ()> + Default,
    {
        self.raw(tag).map_or_else(|| Ok(T::default()), |mut body| take(&mut body))
    }
}
