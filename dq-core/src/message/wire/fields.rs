//! Tagged fields.

use super::{Unreadable, VERSION};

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

pub(super) struct Writer(pub Vec<u8>);

impl Writer {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.push(VERSION);
        Self(bytes)
    }

    pub(super) fn bytes(&mut self, tag: u8, value: impl AsRef<[u8]>) {
        self.0.push(tag);
        push_varint(&mut self.0, value.as_ref().len() as u64);
        self.0.extend_from_slice(value.as_ref());
    }

    pub(super) fn numbers(&mut self, tag: u8, numbers: &[u64]) {
        let mut value = Vec::new();
        numbers.iter().for_each(|&number| push_varint(&mut value, number));
        self.bytes(tag, value);
    }

    pub(super) fn pair(&mut self, tag: u8, name: &str, text: &str) {
        let mut value = Vec::new();
        push_varint(&mut value, name.len() as u64);
        value.extend(name.bytes().chain(text.bytes()));
        self.bytes(tag, value);
    }
}

/// The bytes that are still to be read, of a whole value or of one field.
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Checks the version that `bytes` start with.
    pub(super) fn open(bytes: &'a [u8]) -> Result<Self, Unreadable> {
        match bytes.split_first() {
            Some((&VERSION, rest)) => Ok(Self(rest)),
            Some((&newer, _)) if newer > VERSION => Err(Unreadable::NotHere(format!(
                "it is stored in format version {newer}, and this release of dq reads up to version {VERSION}"
            ))),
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
