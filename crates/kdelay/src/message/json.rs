//! Reads the loosely typed parts of a message from JSON.
//!
//! Invariant: a number keeps the digits that were written, however many.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// A header's value: a string, or a number as it was written.
#[derive(Clone, Default, Serialize)]
pub(crate) struct HeaderText(pub(crate) String);

impl HeaderText {
    /// The service reads such a header as an absent one.
    pub(crate) fn is_blank(&self) -> bool {
        kdelay_protocol::tidy(&self.0).is_empty()
    }
}

/// For a flag, which is blank only when a shell's variable was not set.
impl FromStr for HeaderText {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = Self(text.to_owned());
        if text.is_blank() {
            Err("it is empty; give a value, or leave the flag out")
        } else {
            Ok(text)
        }
    }
}

impl<'de> Deserialize<'de> for HeaderText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        if !raw.get().starts_with(|first: char| matches!(first, '"' | '-' | '0'..='9')) {
            return Err(de::Error::custom("expected a string or a number"));
        }
        // Data frames write a whole number as 42.0, which must name the same message as 42.
        match raw.get().strip_suffix(".0") {
            Some(whole) => Ok(Self(whole.to_owned())),
            None => text_of(&raw).map(Self),
        }
    }
}

/// A key or a value: a string's content, or any other JSON as it was written.
#[derive(Clone)]
pub(crate) struct Content(pub(crate) String);

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text_of(&Box::<RawValue>::deserialize(deserializer)?).map(Self)
    }
}

fn text_of<E: de::Error>(raw: &RawValue) -> Result<String, E> {
    if !raw.get().starts_with('"') {
        return Ok(raw.get().to_owned());
    }
    serde_json::from_str(raw.get()).map_err(|_| E::custom("a string holds half a surrogate pair"))
}

/// For a field that may be left out but not null, because leaving it out widens what is changed.
pub(crate) fn given<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    T::deserialize(deserializer).map(Some)
}

/// One tag, or a list of them. Null is none, and in a list it is a blank one.
pub(super) fn tags<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<HeaderText>, D::Error> {
    let raw = Box::<RawValue>::deserialize(from)?;
    let tags: Result<Vec<Option<HeaderText>>, _> = match raw.get() {
        "null" => Ok(Vec::new()),
        list if list.starts_with('[') => serde_json::from_str(list),
        one => serde_json::from_str(one).map(|tag| vec![tag]),
    };
    let tags = tags.map_err(|_| de::Error::custom("expected a tag, or a list of tags"))?;
    Ok(tags.into_iter().map(Option::unwrap_or_default).collect())
}

pub(super) type Headers = Vec<(String, Option<HeaderText>)>;

/// Headers from an object or a list of pairs, in order and with repeats.
pub(super) fn headers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Headers, D::Error> {
    struct HeadersVisitor;

    impl<'de> Visitor<'de> for HeadersVisitor {
        type Value = Headers;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("headers as an object, or as a list of [name, value] pairs")
        }

        fn visit_unit<E>(self) -> Result<Headers, E> {
            Ok(Vec::new())
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Headers, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Headers, A::Error> {
            std::iter::from_fn(|| list.next_element().transpose()).collect()
        }
    }

    deserializer.deserialize_any(HeadersVisitor)
}
