//! Where the user's credentials are kept.

use std::path::{Path, PathBuf};

use super::Home;
use crate::os;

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
const SECRETS_IN_HERMES: [&str; 7] = [
    ".env",
    "webhook_subscriptions.json",
    "workbench/webhooks.json",
    "auth.json",
    "mcp-tokens",
    "workbench/logins",
    "workbench/snapshots",
];
const SECRETS_IN_SYSTEM: [&str; 4] =
    ["/etc/shadow", "/etc/gshadow", "/etc/ssl/private", "/etc/sudoers"];

pub fn places(home: &Home) -> Vec<PathBuf> {
    let user = std::env::home_dir().and_then(|user| os::real(user).ok());
    let user = user
        .iter()
        .flat_map(|user| SECRETS_IN_HOME.iter().chain(&SECRET_FOLDERS).map(|name| user.join(name)));
    let profiles = home.base().path().join("profiles").read_dir().into_iter().flatten().flatten();
    let homes = profiles.map(|profile| profile.path()).chain([home.base().path().to_owned()]);
    let own = homes.flat_map(|home| SECRETS_IN_HERMES.map(|name| home.join(name)));
    user.chain(own).chain(SECRETS_IN_SYSTEM.map(PathBuf::from)).collect()
}

/// The same on another machine, where the user has that home.
pub fn places_afar(user: &Path) -> Vec<PathBuf> {
    let own = SECRETS_IN_HERMES.map(|name| user.join(".hermes").join(name));
    SECRETS_IN_HOME
        .iter()
        .map(|name| user.join(name))
        .chain(own)
        .chain(SECRETS_IN_SYSTEM.map(PathBuf::from))
        .collect()
}
