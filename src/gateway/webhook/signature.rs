//! The five ways in which senders sign a webhook. The first header that is there decides.

use axum::http::HeaderMap;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::gateway::server::{header, is_same_secret};
use crate::store::desk::Time;

const TOLERANCE: u64 = 300;
const TIMED: &str = "x-webhook-signature-v2";

pub fn sign(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("a key for HMAC can have any length");
    parts.iter().for_each(|part| mac.update(part));
    mac.finalize().into_bytes().to_vec()
}

/// A signature that covers the time but no id, and so is all that tells a replay.
pub fn timed(headers: &HeaderMap) -> Option<String> {
    header(headers, TIMED).map(str::to_ascii_lowercase)
}

pub fn is_valid(headers: &HeaderMap, body: &[u8], secret: &str, now: Time) -> bool {
    let (get, key) = (|name| header(headers, name), secret.as_bytes());
    let fresh = |name| {
        get(name).filter(|time| time.parse().is_ok_and(|time| now.abs_diff(time) <= TOLERANCE))
    };
    let is_hex_of = |given: &str, parts: &[&[u8]]| {
        hex::decode(given).is_ok_and(|given| is_same_secret(&given, &sign(key, parts)))
    };
    if let Some(signatures) = get("svix-signature") {
        let Some((id, time)) = get("svix-id").zip(fresh("svix-timestamp")) else { return false };
        // Svix hands its secrets out in this form.
        let decoded = secret.strip_prefix("whsec_").and_then(|key| STANDARD.decode(key).ok());
        let wanted =
            sign(decoded.as_deref().unwrap_or(key), &[format!("{id}.{time}.").as_bytes(), body]);
        let mut given =
            signatures.split(' ').filter_map(|it| STANDARD.decode(it.strip_prefix("v1,")?).ok());
        given.any(|given| is_same_secret(&given, &wanted))
    } else if let Some(given) = get("x-hub-signature-256") {
        given.strip_prefix("sha256=").is_some_and(|given| is_hex_of(given, &[body]))
    } else if let Some(given) = get("x-gitlab-token") {
        is_same_secret(given.as_bytes(), key)
    } else if let Some(given) = get(TIMED) {
        fresh("x-webhook-timestamp")
            .is_some_and(|time| is_hex_of(given, &[time.as_bytes(), b".", body]))
    } else {
        get("x-webhook-signature").is_some_and(|given| is_hex_of(given, &[body]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(pairs: &[(&'static str, &str)], body: &str, secret: &str, now: Time) -> bool {
        let headers =
            pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        is_valid(&headers.collect(), body.as_bytes(), secret, now)
    }

    #[test]
    fn the_example_in_githubs_documentation_holds() {
        let signed = [(
            "x-hub-signature-256",
            "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
        )];
        assert!(check(&signed, "Hello, World!", "It's a Secret to Everybody", 0));
        assert!(!check(&signed, "Hello, World?", "It's a Secret to Everybody", 0));
    }

    #[test]
    fn the_example_in_svixs_documentation_holds_for_five_minutes() {
        let signed = [
            ("svix-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
            ("svix-timestamp", "1614265330"),
            ("svix-signature", "v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="),
        ];
        let at = |now| {
            check(&signed, r#"{"test": 2432232314}"#, "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", now)
        };
        assert_eq!(
            [-301, -300, 300, 301].map(|offset| at(1614265330 + offset)),
            [false, true, true, false]
        );
    }

    #[test]
    fn the_first_header_decides_and_none_is_no_signature() {
        let [plain, timed] =
            ["body", "7.body"].map(|text| hex::encode(sign(b"key", &[text.as_bytes()])));
        let holds = |pairs: &[(&'static str, &str)]| check(pairs, "body", "key", 7);
        assert!(holds(&[("x-gitlab-token", "key")]) && holds(&[("x-webhook-signature", &plain)]));
        assert!(holds(&[("x-webhook-signature-v2", &timed), ("x-webhook-timestamp", "7")]));
        assert!(!holds(&[("x-webhook-signature-v2", &timed), ("x-webhook-signature", &plain)]));
        assert!(!holds(&[("x-gitlab-token", "")]) && !holds(&[]));
    }
}
