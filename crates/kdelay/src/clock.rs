//! The wall clock.

pub(crate) fn now() -> kdelay_protocol::UnixMillis {
    std::time::SystemTime::now().into()
}
