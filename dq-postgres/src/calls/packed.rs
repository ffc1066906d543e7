//! Rows that come end to end in one `bytea`, which costs both sides less than an array for each column.

use dq_core::StoreError;

use crate::error::unreadable;

const NULL_LENGTH: usize = u32::MAX as usize;

pub(super) type Columns<'a, const N: usize> = [&'a [u8]; N];

/// What remains to be read. Each row is as `record_send` writes it: a count of columns, then for each its type, its
/// length and its bytes.
pub(super) struct PackedRows<'a>(pub(super) &'a [u8]);

impl<'a> PackedRows<'a> {
    /// The next row, which must have `N` columns. A null reads as no bytes.
    pub(super) fn next<const N: usize>(&mut self) -> Result<Columns<'a, N>, StoreError> {
        let count = self.number()?;
        if count != N {
            return Err(unreadable(format_args!("a row has {count} columns instead of {N}")));
        }
        self.columns()
    }

    /// The next row, which has `N` columns, and may have `MORE` after them.
    pub(super) fn next_with<const N: usize, const MORE: usize>(
        &mut self,
    ) -> Result<(Columns<'a, N>, Option<Columns<'a, MORE>>), StoreError> {
        if PackedRows(self.0).number()? != N + MORE {
            return Ok((self.next()?, None));
        }
        self.number()?;
        Ok((self.columns()?, Some(self.columns()?)))
    }

    fn columns<const N: usize>(&mut self) -> Result<Columns<'a, N>, StoreError> {
        let mut columns = [&[][..]; N];
        for column in &mut columns {
            let (_type, length) = (self.number()?, self.number()?);
            if length != NULL_LENGTH {
                *column = self.take(length)?;
            }
        }
        Ok(columns)
    }

    fn number(&mut self) -> Result<usize, StoreError> {
        Ok(u32::from_be_bytes(fixed(self.take(4)?)?) as usize)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], StoreError> {
        self.0.split_off(..length).ok_or_else(|| unreadable("a row is cut short"))
    }
}

/// The bytes of a number.
pub(super) fn fixed<const N: usize>(column: &[u8]) -> Result<[u8; N], StoreError> {
    column
        .try_into()
        .map_err(|_| unreadable(format_args!("a number has {} bytes instead of {N}", column.len())))
}

/// The bytes of a number that may be null.
pub(super) fn nullable<const N: usize>(column: &[u8]) -> Result<Option<[u8; N]>, StoreError> {
    (!column.is_empty()).then(|| fixed(column)).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `record_send(ROW('ab'::text, ''::bytea))`
    const ROW: &[u8] = b"\0\0\0\x02\0\0\0\x19\0\0\0\x02ab\0\0\0\x11\0\0\0\0";

    #[test]
    fn reads_whole_rows_and_refuses_all_else() {
        let both = [ROW, ROW].concat();
        let mut rows = PackedRows(&both);
        assert_eq!([rows.next().unwrap(), rows.next().unwrap()], [[&b"ab"[..], b""]; 2]);
        assert!(rows.0.is_empty());
        assert!(PackedRows(ROW).next::<1>().is_err());
        for length in 0..ROW.len() {
            assert!(PackedRows(&ROW[..length]).next::<2>().is_err(), "at {length}");
        }
    }
}
