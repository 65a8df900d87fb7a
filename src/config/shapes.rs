//! Secrets that we never loaded, known by their shape.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

pub const MASK: &str = "[masked:secret]";

/// In each, the group that matches is the secret. They are ASCII, which keeps them quick to build.
const SHAPES: [&str; 7] = [
    // Issuers' own prefixes.
    r"\b((?:sk-|sk_live_|sk_test_|rk_live_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|hf_|npm_|pypi-|gsk_|xai-|pplx-|r8_|dop_v1_|tvly-|whsec_|ya29\.|AIza|SG\.)[\w.-]{16,})",
    r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",
    r"\b(eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,})",
    r"\b(\d{8,10}:AA[\w-]{30,})",
    r"(?i:authorization[\x22']?:\s*[\x22']?(?:bearer|basic|token) )([\w.+/=-]{16,})",
    // `NAME=value` and `name: value`, where the name says that it is a secret.
    r"\b[A-Z0-9_]*(?:KEY|TOKEN|SECRET)(?:_BASE)?=[\x22']?([!#%&(-~][!#-&(-~]{11,})",
    r"(?i:(?:(?:api|access|private|secret)[_-]?key(?:_base)?|token|secret|password)[\x22']?[ \t]*[:=][ \t]*(?:[\x22']([!#-&(-~]{12,})[\x22']|([\w+/=.-]{16,})(?:\s|$)))",
];
/// People choose these, so a letter and a digit are evidence enough.
const PASSWORDS: [&str; 2] = [
    r"://[\w.-]*:([\w.+%!*~^&=-]{6,})@",
    r"\b[A-Z0-9_]*(?:PASSWORD|PASSWD|_PASS)=[\x22']?([!#%&*-:=?-~]{8,})(?:[\x22'\s]|$)",
];

static SHAPE: LazyLock<Regex> = LazyLock::new(|| compile(&SHAPES.join("|")));
static PASSWORD: LazyLock<Regex> = LazyLock::new(|| compile(&PASSWORDS.join("|")));
/// From a private key's first line to its last, or to the end of what there is of it.
static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:(?:\\n|\r?\n(?:\d+[|:]|[ +-])?)[A-Za-z0-9+/=]{4,})+",
    )
});
/// Output comes line by line and page by page, so a full line of a key has to be known by itself.
static KEY_LINE: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"(?m)(?:^|[|:\t ])[+-]?((?:[A-Za-z0-9+/]{70}|[A-Za-z0-9+/]{64}))\r?$")
});

fn compile(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}")).expect("the shapes of secrets are valid")
}

pub fn mask(text: &str) -> Cow<'_, str> {
    let steps: [(&Regex, Replace); 4] = [
        (&PRIVATE_KEY, mask_body),
        (&KEY_LINE, |found| mask_group(found, is_mixed)),
        (&PASSWORD, |found| mask_group(found, has_letter_and_digit)),
        (&SHAPE, |found| mask_group(found, looks_random)),
    ];
    let mut masked = Cow::Borrowed(text);
    for (regex, replace) in steps {
        if let Cow::Owned(changed) = regex.replace_all(&masked, replace) {
            masked = Cow::Owned(changed);
        }
    }
    masked
}

type Replace = fn(&Captures) -> String;

/// Line for line, so that line numbers stay right.
fn mask_body(found: &Captures) -> String {
    let (first_line, body) = found[0].split_at(found[0].rfind("-----").map_or(0, |at| at + 5));
    match body.matches('\n').count() {
        0 => format!("{first_line}{MASK}"),
        lines => first_line.to_owned() + &format!("\n{MASK}").repeat(lines),
    }
}

fn mask_group(found: &Captures, is_secret: fn(&str) -> bool) -> String {
    let whole = found.get_match();
    match found.iter().skip(1).flatten().next().filter(|group| is_secret(group.as_str())) {
        Some(group) => format!(
            "{}{MASK}{}",
            &found[0][..group.start() - whole.start()],
            &found[0][group.end() - whole.start()..]
        ),
        None => found[0].to_owned(),
    }
}

/// Names and placeholders are made of words, which may end in a number.
fn looks_random(secret: &str) -> bool {
    let is_letter_after_digit =
        |pair: &&[u8]| pair[0].is_ascii_digit() && pair[1].is_ascii_alphabetic();
    let mut words = secret.split(|c: char| !c.is_ascii_alphanumeric());
    !secret.contains(MASK)
        && (secret.as_bytes().windows(2).filter(is_letter_after_digit).count() > 1
            || words.any(|word| word.len() >= 16 && (has_letter_and_digit(word) || is_mixed(word)))
            || secret.starts_with("AKIA"))
}

fn has_letter_and_digit(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && text.contains(|c: char| c.is_ascii_alphabetic())
}

/// Names in camel case have fewer capitals.
fn is_mixed(text: &str) -> bool {
    let count = |is: fn(&u8) -> bool| text.bytes().filter(is).count();
    count(u8::is_ascii_uppercase) * 5 >= text.len()
        && count(u8::is_ascii_lowercase) * 8 >= text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_tokens_and_private_keys_are_masked() {
        let body = "Ab1+".repeat(16);
        let cases = [
            (format!("token ghp_{}.", "a1".repeat(18)), "token [masked:secret]"),
            (format!("id = AKIA{}", "Q7".repeat(8)), "id = [masked:secret]"),
            ("postgres://me:hunter22@db/x".to_owned(), "postgres://me:[masked:secret]@db/x"),
            (
                "export DB_PASSWORD='a1b2c3d4e5f6'".to_owned(),
                "export DB_PASSWORD='[masked:secret]'",
            ),
            (
                format!("-H 'Authorization: Bearer {}'", "x9".repeat(10)),
                "-H 'Authorization: Bearer [masked:secret]'",
            ),
            (format!("7|{body}"), "7|[masked:secret]"),
            (
                format!(
                    "-----BEGIN EC PRIVATE KEY-----\n{body}\nAb1=\n-----END EC PRIVATE KEY-----"
                ),
                "-----BEGIN EC PRIVATE KEY-----\n[masked:secret]\n[masked:secret]\n-----END EC PRIVATE KEY-----",
            ),
        ];
        for (text, masked) in cases {
            assert_eq!(mask(&text), masked);
        }
    }

    #[test]
    fn so_is_the_value_of_a_setting_that_is_named_as_a_secret() {
        let hex = "9f3c1a7e".repeat(4);
        let cases = [
            ("DB_PASSWORD=", "Tr0ub4dor&3xyz!"),
            ("SECRET_KEY=", "django-insecure-k(2v$8m!q+x7@w^4z"),
            ("SECRET_KEY_BASE=", &hex),
            ("aws_secret_access_key = ", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYzq0NsWbTex"),
            ("  api_key: ", &hex),
            ("GLM_API_KEY=", &format!("{hex}.AbCdEfGh")),
            ("//host/:_authToken=", "550e8400-e29b-41d4-a716-446655440000"),
            ("hook ", &format!("whsec_{hex}")),
        ];
        for (name, value) in cases {
            assert_eq!(mask(&format!("{name}{value}")), format!("{name}{MASK}"));
        }
    }

    #[test]
    fn ordinary_code_is_not() {
        let hash = "0123456789abcdef".repeat(4);
        let lines = [
            "api_key=api_key,",
            "API_KEY=os.environ.get('API_KEY2')",
            "OPENAI_API_KEY=your-api-key-goes-here",
            "class=\"sk-loading-spinner-container\"",
            "from transformers import hf_hub_download_with_retry",
            "let token = \"unexpected_end_of_input\";",
            "postgres://user:password@localhost/db",
            "if line == \"-----BEGIN PRIVATE KEY-----\" {",
            "CACHE_KEY=user_profile_v2 STORAGE_KEY=\"app-settings-v2\" S3_KEY=uploads/2024/report",
            "pad_token = \"reserved_special_token_0\", secretKey: \"db-credentials-v2\"",
            "npm_config_python3_executable sk-1234-fix-login-redirect",
            " M src/main/java/com/example/orders/service/impl/OrderServiceImpl/x",
            "let token = self.tokens.next_significant_token",
            &hash,
        ];
        for line in lines {
            assert_eq!(mask(line), line);
        }
    }
}
