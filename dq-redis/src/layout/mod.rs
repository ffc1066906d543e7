//! The stored format, and nothing else. The scripts in `lua/lib` are its other reader and writer.

mod keys;
pub(crate) mod lease;
pub(crate) mod record;

pub(crate) use self::keys::Keys;

/// The version of the format, as the layout keys hold it. `lua/lib/prelude.lua` checks for the same.
pub(crate) const VERSION: &str = "1";
