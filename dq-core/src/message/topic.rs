//! Typed names for where messages go.

use std::fmt;
use std::marker::PhantomData;

use compact_str::CompactString;

use super::{Codec, Json, Raw};
use crate::{BoxError, Result, TopicName};

pub(crate) type Decoder<T> = fn(&[u8]) -> Result<T, BoxError>;

/// A [`Topic`], a [`Channel`], or a bare [`TopicName`], whose payloads are bytes. Inspection takes any of them.
pub trait AnyTopic: sealed::Sealed + Sync {
    /// What its messages carry.
    type Payload: 'static;
    /// How they are stored.
    type Codec: Codec<Self::Payload>;

    /// The name, or why it is not a valid one.
    fn topic_name(&self) -> Result<TopicName>;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! typed_name {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        pub struct $name<T, C = Json> {
            name: CompactString,
            types: PhantomData<fn() -> (T, C)>,
        }

        impl<T, C> $name<T, C> {
            /// For a `const`. A name that is not a valid [`TopicName`] is refused wherever it is used.
            pub const fn new(name: &'static str) -> Self {
                Self { name: CompactString::const_new(name), types: PhantomData }
            }

            /// For a name that is known only at run time. It must be a valid [`TopicName`].
            pub fn named(name: impl AsRef<str>) -> Result<Self> {
                Ok(Self { name: TopicName::new(name)?.as_str().into(), types: PhantomData })
            }

            /// The name.
            pub fn name(&self) -> &str {
                &self.name
            }
        }

        impl<T, C> sealed::Sealed for $name<T, C> {}

        impl<T: 'static, C: Codec<T>> AnyTopic for $name<T, C> {
            type Payload = T;
            type Codec = C;

            fn topic_name(&self) -> Result<TopicName> {
                TopicName::new(&self.name)
            }
        }

        impl<T, C> Clone for $name<T, C> {
            fn clone(&self) -> Self {
                Self { name: self.name.clone(), types: PhantomData }
            }
        }

        impl<T, C> AsRef<str> for $name<T, C> {
            fn as_ref(&self) -> &str {
                &self.name
            }
        }

        impl<T, C> fmt::Display for $name<T, C> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.name)
            }
        }

        impl<T, C> fmt::Debug for $name<T, C> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.name).finish()
            }
        }
    };
}

typed_name! {
    /// Where messages of type `T` wait for their one handler, stored through the codec `C`.
    ///
    /// ```
    /// use dq_core::{Raw, Topic};
    ///
    /// const EXPIRE: Topic<u64> = Topic::new("orders.expire");
    /// let uploads: Topic<Vec<u8>, Raw> = Topic::named(format!("uploads.{}", "eu"))?;
    /// assert_eq!(uploads.name(), "uploads.eu");
    /// # Ok::<(), dq_core::Error>(())
    /// ```
    Topic
}

typed_name! {
    /// Where broadcasts of type `T` wait for their listeners, stored through the codec `C`.
    ///
    /// Channels and topics share one set of names.
    ///
    /// ```
    /// use dq_core::Channel;
    ///
    /// const PAID: Channel<u64> = Channel::new("orders.paid");
    /// assert_eq!(PAID.name(), "orders.paid");
    /// ```
    Channel
}

impl sealed::Sealed for TopicName {}

impl AnyTopic for TopicName {
    type Payload = Vec<u8>;
    type Codec = Raw;

    fn topic_name(&self) -> Result<TopicName> {
        // One from `TopicName::stored` may be reserved.
        Self::new(self)
    }
}
