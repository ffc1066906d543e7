//! Text that travels beside a payload.

use std::collections::BTreeMap;

use crate::{Error, Result};

/// A message's headers: text by case-sensitive name, 16 KiB in all.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(transparent)]
pub struct Headers(BTreeMap<String, String>);

impl Headers {
    const MAX_BYTES: usize = 16 << 10;

    /// No headers.
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// The value under `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Sets the value under `name`.
    pub fn insert(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.0.insert(name.into(), value.into());
    }

    /// Takes out the value under `name`.
    pub fn remove(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Names and values, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `what` names the headers in the error.
    pub(crate) fn check_as(&self, what: &'static str) -> Result<()> {
        let bytes: usize = self.iter().map(|(name, value)| name.len() + value.len()).sum();
        if bytes > Self::MAX_BYTES {
            let why = format!("together they have {bytes} bytes; the limit is {} (16 KiB)", Self::MAX_BYTES);
            return Err(Error::invalid(what, why));
        }
        if self.0.contains_key("") {
            return Err(Error::invalid(what, "a name is empty"));
        }
        Ok(())
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}
