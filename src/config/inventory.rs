//! Every setting that was read, with its default, its value and where that came from.

use serde::Serialize;
use yaml_serde::Value;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Known {
    pub key: String,
    /// Older spellings, which are read too.
    #[serde(skip)]
    pub aliases: Vec<String>,
    /// Whether the keys below it are the user's to choose.
    #[serde(skip)]
    pub is_open: bool,
    pub default: Option<String>,
    /// As it is written, and so with any secret in it.
    pub value: Option<String>,
    /// A file, a variable, a flag or `default`.
    pub origin: String,
}

#[derive(Clone, Default)]
pub struct Inventory {
    /// By key.
    pub known: Vec<Known>,
    /// The keys in the files that nothing reads.
    pub unused: Vec<String>,
}

impl Inventory {
    pub(super) fn new<'a>(mut known: Vec<Known>, files: impl Iterator<Item = &'a Value>) -> Self {
        known.sort_by(|a, b| a.key.cmp(&b.key));
        let mut inventory = Self { known, unused: Vec::new() };
        let mut open: Vec<_> = files.map(|root| (String::new(), root)).collect();
        while let Some((section, value)) = open.pop() {
            for (name, value) in value.as_mapping().into_iter().flatten() {
                let key = format!("{section}{}", name.as_str().unwrap_or_default());
                match inventory.find(&key) {
                    Some(_) => {}
                    None if inventory.below(&key).next().is_some() => open.push((key + ".", value)),
                    None => inventory.unused.extend((key != "_config_version").then_some(key)),
                }
            }
        }
        inventory.unused.sort();
        inventory
    }

    /// The setting with that key in any spelling, or the open section that the key is in.
    pub fn find(&self, key: &str) -> Option<&Known> {
        let key = key.to_lowercase();
        self.known.iter().find(|known| {
            known.key == key
                || known.aliases.contains(&key)
                || (known.is_open && key.starts_with(&format!("{}.", known.key)))
        })
    }

    pub fn below(&self, section: &str) -> impl Iterator<Item = &Known> {
        let start = format!("{}.", section.to_lowercase());
        self.known.iter().filter(move |known| known.key.starts_with(&start))
    }

    pub(super) fn flag(&mut self, key: &str, flag: &str, value: Option<String>) {
        if let Some(known) = self.known.iter_mut().find(|known| known.key == key && value.is_some())
        {
            (known.value, known.origin) = (value, flag.to_owned());
        }
    }
}
