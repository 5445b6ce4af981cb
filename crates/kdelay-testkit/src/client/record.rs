//! Records as tests write and read them: plain bytes, where null and empty differ.

/// librdkafka cuts a name at its first NUL when reading.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub name: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

/// A record to send. Key and value are null until set.
#[must_use]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub topic: String,
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<Header>,
}

impl Record {
    pub fn to(topic: &str) -> Self {
        Self { topic: topic.to_owned(), ..Self::default() }
    }

    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Unix milliseconds. librdkafka takes 0 to mean now.
    pub fn timestamp(self, timestamp: i64) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(key.as_ref().to_vec()), ..self }
    }

    pub fn value(self, value: impl AsRef<[u8]>) -> Self {
        Self { value: Some(value.as_ref().to_vec()), ..self }
    }

    pub fn header(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        let value = Some(value.as_ref().to_vec());
        self.headers.push(Header { name: name.as_ref().to_vec(), value });
        self
    }

    pub fn null_header(mut self, name: impl AsRef<[u8]>) -> Self {
        self.headers.push(Header { name: name.as_ref().to_vec(), value: None });
        self
    }
}

/// A record that a collector has read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Received {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// The record's own timestamp, in Unix milliseconds.
    pub timestamp: i64,
    /// When the collector saw it, in Unix microseconds.
    pub received_micros: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<Header>,
}

impl Received {
    pub fn received_millis(&self) -> i64 {
        self.received_micros / 1000
    }

    /// The last header of that name, if its value is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        let header = self.headers.iter().rfind(|header| header.name == name.as_bytes())?;
        str::from_utf8(header.value.as_deref()?).ok()
    }

    /// The headers other than those that the service adds, in order.
    pub fn own_headers(&self) -> Vec<Header> {
        self.headers
            .iter()
            .filter(|header| !header.name.starts_with(b"delayed-"))
            .cloned()
            .collect()
    }

    /// The `delayed-due` header.
    pub fn due(&self) -> Option<i64> {
        self.header("delayed-due")?.parse().ok()
    }

    #[track_caller]
    pub fn value_text(&self) -> &str {
        str::from_utf8(self.value.as_deref().expect("the value is null")).expect("a text value")
    }
}
