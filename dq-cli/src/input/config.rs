//! The file that `--config` names.

use std::fs::File;
use std::path::Path;
use std::{fmt, io};

use dq_core::Settings;
use serde::de::value::{MapAccessDeserializer, StringDeserializer};
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error as _, MapAccess, Visitor};

use crate::exit::Misuse;

#[derive(Default)]
pub(crate) struct Config {
    pub url: Option<String>,
    pub namespace: Option<String>,
    pub settings: Settings,
}

impl Config {
    pub(crate) fn read(path: &Path) -> Result<Self, Misuse> {
        let refuse = |why: String| Misuse(format!("cannot use {}: {why}", path.display()));
        let parse = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("toml") => from_toml,
            Some("yaml" | "yml" | "json") => from_yaml,
            _ => return Err(refuse("its name must end in .toml, .yaml or .yml".into())),
        };
        let text = File::open(path).map(super::text).and_then(io::read_to_string);
        let config = parse(&text.map_err(|error| refuse(error.to_string()))?).map_err(refuse)?;
        config.settings.check().map_err(|error| refuse(error.to_string()))?;
        Ok(config)
    }
}

// Both parsers would quote the lines around an error, and with them the password in `url`.

fn from_toml(text: &str) -> Result<Config, String> {
    toml::from_str(text).map_err(|error| match error.span().filter(|span| span.end > 0) {
        Some(span) => {
            let line = 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
            format!("{}{} at line {line}", key_ending(text.get(..span.start)), error.message())
        }
        None => error.message().to_owned(),
    })
}

fn from_yaml(text: &str) -> Result<Config, String> {
    let config: Result<Option<Config>, _> = serde_saphyr::from_str(text);
    config.map(Option::unwrap_or_default).map_err(|error| {
        let before = error.location().and_then(|place| {
            let line = text.lines().nth(usize::try_from(place.line()).ok()?.checked_sub(1)?)?;
            line.get(..usize::try_from(place.column()).ok()?.checked_sub(1)?)
        });
        format!("{}{}", key_ending(before), error.without_snippet())
    })
}

/// `key: `, if the text before a wrong value ends with its key. What looks like one inside a URL may be a password.
fn key_ending(before: Option<&str>) -> String {
    let line = before.and_then(|text| text.rsplit('\n').next()).filter(|line| !line.contains("://"));
    let up_to_key = line.and_then(|line| line.trim_end().strip_suffix([':', '=']));
    let key =
        up_to_key.and_then(|text| text.trim_end_matches([' ', '"']).rsplit([' ', '"', '{', ',']).next());
    key.filter(|key| !key.is_empty()).map(|key| format!("{key}: ")).unwrap_or_default()
}

/// `#[serde(flatten)]` would stop `Settings` from refusing unknown fields.
impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Config {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of settings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, map: A) -> Result<Self, A::Error> {
        let rest = WithoutTarget { map, config: &mut self };
        self.settings = Settings::deserialize(MapAccessDeserializer::new(rest))?;
        Ok(self)
    }
}

/// A map whose `url` and `namespace` go to `config` rather than to its reader.
struct WithoutTarget<'a, A> {
    map: A,
    config: &'a mut Config,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for WithoutTarget<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.map.next_key::<String>()? {
            let field = match key.as_str() {
                "url" => &mut self.config.url,
                "namespace" => &mut self.config.namespace,
                "ordered" | "group_concurrency" | "group_rate" | "total_concurrency" | "total_rate" => {
                    return Err(A::Error::custom(format_args!(
                        "`{key}` is a limit of one topic; put it under `topics`"
                    )));
                }
                _ => return seed.deserialize(StringDeserializer::new(key)).map(Some),
            };
            // A value that a template left blank is refused later, rather than lead to some other queue.
            *field = Some(self.map.next_value::<Option<String>>()?.unwrap_or_default());
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_value_is_named_by_its_key() {
        for refusal in [
            from_yaml("url: redis://:secret@h\ntopics:\n  t:\n    retries: three\n"),
            from_yaml(r#"{"lease": "1s", "retries": "three"}"#),
            from_toml("url = \"redis://:secret@h\"\n[topics.t]\nretries = \"three\"\n"),
        ] {
            let refusal = refusal.err().unwrap();
            assert!(refusal.starts_with("retries: ") && !refusal.contains("secret"), "{refusal}");
        }
    }
}
