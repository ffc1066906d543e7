//! What an application lets be seen of payloads, headers and errors. Pages and the API get these only from here.

use dq_core::{Message, TopicName};

type Payloads = dyn Fn(&TopicName, &[u8]) -> String + Send + Sync;
type Headers = dyn Fn(&TopicName, &str, &str) -> Option<String> + Send + Sync;
type Errors = dyn Fn(&TopicName, &str) -> String + Send + Sync;

#[derive(Default)]
pub(crate) struct Redaction {
    pub payloads: Option<Box<Payloads>>,
    pub headers: Option<Box<Headers>>,
    pub errors: Option<Box<Errors>>,
}

impl Redaction {
    /// What to show in place of the stored bytes, if anything.
    pub(crate) fn payload(&self, topic: &TopicName, message: &Message<Vec<u8>>) -> Option<String> {
        // Such bytes have the headers in them too, and are not what the application's function expects.
        if message.model().is_none() && (self.payloads.is_some() || self.headers.is_some()) {
            return Some("(hidden)".into());
        }
        self.payloads.as_ref().map(|show| show(topic, message.bytes()))
    }

    pub(crate) fn headers(&self, topic: &TopicName, message: &Message<Vec<u8>>) -> Vec<(String, String)> {
        let shown = |(name, value)| Some((String::from(name), self.header(topic, name, value)?));
        message.headers().iter().filter_map(shown).collect()
    }

    pub(crate) fn header(&self, topic: &TopicName, name: &str, value: &str) -> Option<String> {
        self.headers.as_ref().map_or_else(|| Some(value.into()), |show| show(topic, name, value))
    }

    pub(crate) fn error(&self, topic: &TopicName, error: &str) -> String {
        self.errors.as_ref().map_or_else(|| error.into(), |show| show(topic, error))
    }
}
