//! Tagged fields.

use std::time::Duration;

use super::{FIRST_VERSION, NEWEST_VERSION, Unreadable};
use crate::store::Timestamp;

pub(super) const END: u8 = 0;

pub(super) fn damaged(what: &str) -> Unreadable {
    Unreadable::Damaged(format!("the stored bytes are damaged: {what}"))
}

pub(super) fn push_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub(super) fn push_field(out: &mut Vec<u8>, tag: u8, value: &[u8]) {
    out.push(tag);
    push_varint(out, value.len() as u64);
    out.extend_from_slice(value);
}

/// A field's tag, and the oldest version that may read bytes which have it. A bare tag is one that any reader may skip.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub tag: u8,
    pub version: u8,
}

impl Field {
    pub(super) const fn of_version_2(tag: u8) -> Self {
        Self { tag, version: 2 }
    }
}

impl From<u8> for Field {
    fn from(tag: u8) -> Self {
        Self { tag, version: FIRST_VERSION }
    }
}

/// A version byte, and the fields after it.
pub(super) struct Writer(pub Vec<u8>);

impl Writer {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.push(FIRST_VERSION);
        Self(bytes)
    }

    pub(super) fn bytes(&mut self, field: impl Into<Field>, value: impl AsRef<[u8]>) {
        let Field { tag, version } = field.into();
        self.0[0] = self.0[0].max(version);
        push_field(&mut self.0, tag, value.as_ref());
    }

    pub(super) fn numbers(&mut self, field: impl Into<Field>, numbers: &[u64]) {
        let mut value = Vec::new();
        numbers.iter().for_each(|&number| push_varint(&mut value, number));
        self.bytes(field, value);
    }

    pub(super) fn pair(&mut self, field: impl Into<Field>, name: &str, text: &str) {
        let mut value = Vec::new();
        push_varint(&mut value, name.len() as u64);
        value.extend(name.bytes().chain(text.bytes()));
        self.bytes(field, value);
    }
}

/// The bytes that are still to be read, of a whole value or of one field.
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Checks the version that `bytes` start with.
    pub(super) fn open(bytes: &'a [u8]) -> Result<Self, Unreadable> {
        Self::open_up_to(NEWEST_VERSION, bytes)
    }

    fn open_up_to(newest: u8, bytes: &'a [u8]) -> Result<Self, Unreadable> {
        match bytes.split_first() {
            Some((&version, _)) if version > newest => Err(Unreadable::NotHere(format!(
                "it is stored in format version {version}, and this release of dq reads up to version {newest}"
            ))),
            Some((FIRST_VERSION.., rest)) => Ok(Self(rest)),
            _ => Err(damaged("they have no format version")),
        }
    }

    /// The next field. [`END`] has no value.
    pub(super) fn field(&mut self) -> Result<Option<(u8, Reader<'a>)>, Unreadable> {
        let Some(&tag) = self.0.split_off_first() else { return Ok(None) };
        Ok(Some((tag, if tag == END { Reader(&[]) } else { self.sized()? })))
    }

    fn sized(&mut self) -> Result<Reader<'a>, Unreadable> {
        let length = self.size()?;
        self.0.split_off(..length).map(Reader).ok_or_else(|| damaged("a field is cut short"))
    }

    pub(super) fn number(&mut self) -> Result<u64, Unreadable> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first().ok_or_else(|| damaged("a number is cut short"))?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(damaged("a number is too long"))
    }

    pub(super) fn time(&mut self) -> Result<Timestamp, Unreadable> {
        self.number().map(Timestamp::from_millis)
    }

    pub(super) fn duration(&mut self) -> Result<Duration, Unreadable> {
        self.number().map(Duration::from_millis)
    }

    pub(super) fn count(&mut self) -> Result<u32, Unreadable> {
        Ok(self.number()?.try_into().unwrap_or(u32::MAX))
    }

    pub(super) fn size(&mut self) -> Result<usize, Unreadable> {
        Ok(self.number()?.try_into().unwrap_or(usize::MAX))
    }

    pub(super) fn text(self) -> Result<&'a str, Unreadable> {
        str::from_utf8(self.0).map_err(|_| damaged("a text is not UTF-8"))
    }

    pub(super) fn name<T: std::str::FromStr>(self) -> Result<T, Unreadable> {
        self.text()?.parse().map_err(|_| damaged("a name is not valid"))
    }

    pub(super) fn pair(mut self) -> Result<(&'a str, &'a str), Unreadable> {
        Ok((self.sized()?.text()?, self.text()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bytes_with_a_newer_field_get_its_version() {
        let write = |fields: &[Field]| {
            let mut out = Writer::with_capacity(0);
            fields.iter().for_each(|&field| out.bytes(field, "x"));
            out.0
        };
        let (old, new) = (Field::from(7), Field { tag: 8, version: 2 });
        let (plain, newer) = (write(&[old]), write(&[new, old]));
        assert_eq!((&plain[..], &newer[..]), (&b"\x01\x07\x01x"[..], &b"\x02\x08\x01x\x07\x01x"[..]));

        assert!(Reader::open_up_to(2, &plain).is_ok() && Reader::open_up_to(2, &newer).is_ok());
        assert!(Reader::open_up_to(1, &plain).is_ok());
        assert!(matches!(Reader::open_up_to(1, &newer), Err(Unreadable::NotHere(_))));
    }
}
