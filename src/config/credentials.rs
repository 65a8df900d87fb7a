//! Where other programs keep the user's credentials.

/// Wherever they are.
pub const SECRET_FOLDERS: [&str; 4] = [".ssh", ".gnupg", ".aws", ".password-store"];
pub const SECRETS_IN_HOME: [&str; 19] = [
    ".codex/auth.json",
    ".claude/.credentials.json",
    ".azure",
    ".kube",
    ".docker/config.json",
    ".config/gcloud",
    ".config/gh",
    ".config/op",
    ".local/share/keyrings",
    "Library/Keychains",
    ".mozilla",
    ".config/google-chrome",
    ".config/chromium",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".cargo/credentials.toml",
    ".vault-token",
    ".cache/huggingface/token",
];
