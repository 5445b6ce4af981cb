//! Reads the token of `--oauth-token-file`.

use std::path::Path;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::cache::Token;

/// A token need not say when it expires, and may be revoked sooner, so the file is read often.
pub(super) const INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn read(path: &Path) -> Result<Token, String> {
    let name = path.display();
    // Every JWT begins so.
    if name.to_string().starts_with("eyJ") && !path.exists() {
        return Err("--oauth-token-file takes the path of a file, not the token itself".into());
    }
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read --oauth-token-file {name}: {error}"))?;
    parse(&text, SystemTime::now()).map_err(|cause| format!("--oauth-token-file {name} {cause}"))
}

fn parse(text: &str, now: SystemTime) -> Result<Token, &'static str> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let value = text.strip_prefix("Bearer ").unwrap_or(text);
    // The characters of RFC 6750. librdkafka would quote a token that it refuses.
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
    if value.is_empty() {
        return Err("is empty");
    }
    if !value.chars().all(is_allowed) {
        return Err("must hold the token alone, with no quotes, JSON or line breaks in it");
    }
    match jwt_expiry(value) {
        Some(expires) if expires <= now => Err("holds a token that has expired"),
        expires => Ok(Token { value: value.to_owned(), expires }),
    }
}

/// `None` for a token of another kind.
fn jwt_expiry(token: &str) -> Option<SystemTime> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let seconds = serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_f64()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(second)
    }

    fn jwt(claims: &str) -> String {
        format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims))
    }

    #[test]
    fn a_token_reads_the_same_however_it_was_saved() {
        let token = jwt(r#"{"exp":200}"#);
        for (before, after) in [("", ""), ("", "\n"), ("\u{feff}", "\r\n"), (" Bearer ", " \n\n")] {
            let read = parse(&format!("{before}{token}{after}"), at(100)).unwrap();
            assert_eq!((&read.value, read.expires), (&token, Some(at(200))));
        }
    }

    #[test]
    fn a_token_that_names_no_usable_expiry_has_none() {
        for token in ["opaque".into(), "a.b.c".into(), jwt("[]"), jwt(r#"{"exp":1e300}"#)] {
            assert_eq!(parse(&token, at(100)).unwrap().expires, None);
        }
    }

    #[test]
    fn a_token_in_place_of_the_path_is_not_shown() {
        assert!(!read(Path::new("eyJhbGciOiJub25lIn0.e30.")).err().unwrap().contains("eyJ"));
    }

    #[test]
    fn what_is_not_a_current_token_is_refused_with_the_cause() {
        for (text, cause) in [
            ("\n", "empty"),
            (r#"{"access_token":"abc"}"#, "alone"),
            ("abc\ndef\n", "alone"),
            (&jwt(r#"{"exp":100}"#), "expired"),
        ] {
            assert!(parse(text, at(100)).err().unwrap().contains(cause), "{text}");
        }
    }
}
