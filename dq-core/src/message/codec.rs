//! How payloads become bytes.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::BoxError;

/// Turns a topic's payloads into bytes and back. Name it as the second parameter of [`Topic`](crate::Topic).
///
/// ```
/// use dq_core::{BoxError, Codec, Topic};
///
/// struct BigEndian;
///
/// impl Codec<u64> for BigEndian {
///     fn encode(number: &u64) -> Result<Vec<u8>, BoxError> {
///         Ok(number.to_be_bytes().to_vec())
///     }
///
///     fn decode(bytes: &[u8]) -> Result<u64, BoxError> {
///         Ok(u64::from_be_bytes(bytes.try_into()?))
///     }
/// }
///
/// const COUNTS: Topic<u64, BigEndian> = Topic::new("counts");
/// assert_eq!(BigEndian::decode(&BigEndian::encode(&7)?)?, 7);
/// # Ok::<(), BoxError>(())
/// ```
pub trait Codec<T>: 'static {
    /// Encodes a payload. An error or a panic fails the send, and nothing is stored.
    fn encode(payload: &T) -> Result<Vec<u8>, BoxError>;

    /// Decodes a payload. After an error or a panic the message is left for a newer instance for a while, then
    /// parked.
    fn decode(bytes: &[u8]) -> Result<T, BoxError>;
}

/// The default codec: JSON, through serde.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn encode(payload: &T) -> Result<Vec<u8>, BoxError> {
        Ok(serde_json::to_vec(payload)?)
    }

    fn decode(bytes: &[u8]) -> Result<T, BoxError> {
        Ok(serde_json::from_slice(bytes)?)
    }
}

/// Stores a `Vec<u8>`, `Bytes` or `String` exactly as it is.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Raw;

impl Codec<Vec<u8>> for Raw {
    fn encode(payload: &Vec<u8>) -> Result<Vec<u8>, BoxError> {
        Ok(payload.clone())
    }

    fn decode(bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        Ok(bytes.to_vec())
    }
}

impl Codec<Bytes> for Raw {
    fn encode(payload: &Bytes) -> Result<Vec<u8>, BoxError> {
        Ok(payload.to_vec())
    }

    fn decode(bytes: &[u8]) -> Result<Bytes, BoxError> {
        Ok(Bytes::copy_from_slice(bytes))
    }
}

impl Codec<String> for Raw {
    fn encode(payload: &String) -> Result<Vec<u8>, BoxError> {
        Ok(payload.as_bytes().to_vec())
    }

    fn decode(bytes: &[u8]) -> Result<String, BoxError> {
        Ok(str::from_utf8(bytes)?.to_owned())
    }
}
