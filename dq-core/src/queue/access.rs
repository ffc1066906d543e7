//! The two ways to read and change one live message.

use super::Queue;
use crate::client::Operation;
use crate::store::{Put, PutResult, Record, Remove, Removed, Reply, Shelf, StoreError, Writer};
use crate::{Id, TopicName};

/// A change that depends on what it read writes on condition that the message is unchanged, and otherwise reads again.
pub(super) enum Access<'a> {
    Store(Operation),
    Transaction(&'a mut dyn Writer, &'a TopicName),
}

impl<'a> Access<'a> {
    pub(super) async fn begin(
        queue: &Queue,
        (topic, id): (&'a TopicName, Option<&Id>),
        writer: Option<&'a mut (dyn Writer + '_)>,
    ) -> Result<Self, StoreError> {
        Ok(match writer {
            Some(writer) => Self::Transaction(writer, topic),
            None => Self::Store(queue.outboxes().begin(topic, id).await?),
        })
    }

    pub(super) async fn get(&mut self, id: &Id) -> Reply<Option<Record>> {
        match self {
            Self::Store(operation) => operation.get(Shelf::Live, id).await,
            Self::Transaction(writer, topic) => writer.get(topic, id).await,
        }
    }

    pub(super) async fn put(&mut self, put: Put) -> Result<PutResult, StoreError> {
        match self {
            Self::Store(operation) => operation.put(put).await,
            Self::Transaction(writer, topic) => Ok(writer.put(topic, &put).await?.value),
        }
    }

    pub(super) async fn remove(&mut self, remove: Remove) -> Result<Removed, StoreError> {
        match self {
            Self::Store(operation) => operation.remove(Shelf::Live, remove).await,
            Self::Transaction(writer, topic) => Ok(writer.remove(topic, &remove).await?.value),
        }
    }
}

/// Makes a builder both awaitable and usable with `in_tx`. It needs a method `queue`, and a method `run` that takes
/// an optional writer.
macro_rules! await_or_write_through {
    ($builder:ty => $output:ty) => {
        impl IntoFuture for $builder {
            type Output = $crate::Result<$output>;
            type IntoFuture = futures::future::BoxFuture<'static, Self::Output>;

            fn into_future(self) -> Self::IntoFuture {
                Box::pin(self.run(None))
            }
        }

        impl $crate::store::Sealed for $builder {}

        #[async_trait::async_trait]
        impl $crate::store::WriteThrough for $builder {
            type Output = $output;

            fn store(&self) -> &dyn $crate::Store {
                &*self.queue().client().store
            }

            async fn write_through(self, writer: &mut dyn $crate::store::Writer) -> $crate::Result<$output> {
                self.run(Some(writer)).await
            }
        }
    };
}

pub(super) use await_or_write_through;
