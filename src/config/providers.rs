//! The table of model providers, `assets/providers.yaml`.

use std::sync::LazyLock;

use serde::Deserialize;

pub static PROVIDERS: LazyLock<Vec<Provider>> = LazyLock::new(|| {
    yaml_serde::from_str(include_str!("../../assets/providers.yaml"))
        .expect("the embedded provider table is valid")
});

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    pub id: String,
    pub name: String,
    pub about: String,
    /// A hosted service has a fixed address, and needs a key.
    pub base_url: Option<String>,
    pub key_env: String,
    pub key_page: Option<String>,
}

impl Provider {
    pub fn named(id: &str) -> Option<&'static Self> {
        PROVIDERS.iter().find(|provider| provider.id.eq_ignore_ascii_case(id))
    }
}
