//! The caller's pointers. Only C makes these values, and it vouches that each is null or valid for as long as the
//! header says.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{Ordering::Release, fence};

use crate::failure::{Failure, Outcome};

/// Where a result goes.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Out<T>(*mut T);

/// An [`Out`] that is not null.
#[derive(Clone, Copy)]
pub(crate) struct Place<T>(*mut T);

// SAFETY: where a result comes later, the caller leaves its place alone until then.
unsafe impl<T> Send for Place<T> {}

/// One value, or an array.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct In<T>(*const T);

/// A string, or null.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Text(*const c_char);

fn null(name: &str) -> Failure {
    Failure::argument(format!("{name} is a null pointer"))
}

impl<T> Out<T> {
    pub(crate) fn place(self, name: &str) -> Outcome<Place<T>> {
        if self.0.is_null() { Err(null(name)) } else { Ok(Place(self.0)) }
    }

    /// For a structure that the caller has begun to fill.
    pub(crate) fn into_input<U>(self) -> In<U> {
        In(self.0.cast_const().cast())
    }
}

impl<T: Copy> Place<T> {
    /// Another thread may be polling it, and then takes all that came before as done.
    pub(crate) fn set(self, value: T) {
        fence(Release);
        // SAFETY: it is not null, so C vouches that it can be written.
        unsafe { if self.0.is_aligned() { self.0.write_volatile(value) } else { self.0.write_unaligned(value) } }
    }

    /// # Safety
    ///
    /// The caller has said that there is a `U` at so many bytes from here.
    pub(crate) unsafe fn field<U>(self, offset: usize) -> Place<U> {
        Place(self.0.wrapping_byte_add(offset).cast())
    }

    /// # Safety
    ///
    /// The caller has said that this is an array with room for the `values`.
    pub(crate) unsafe fn fill(self, values: impl IntoIterator<Item = T>) {
        values.into_iter().enumerate().for_each(|(index, value)| Self(self.0.wrapping_add(index)).set(value));
    }
}

impl<T: Copy> In<T> {
    pub(crate) const NULL: Self = Self(std::ptr::null());

    pub(crate) fn address(self) -> usize {
        self.0.expose_provenance()
    }

    pub(crate) fn optional(self) -> Option<T> {
        // SAFETY: C vouches that it can be read unless it is null.
        (!self.0.is_null()).then(|| unsafe { self.0.read_unaligned() })
    }

    pub(crate) fn get(self, name: &str) -> Outcome<T> {
        self.optional().ok_or_else(|| null(name))
    }

    /// # Safety
    ///
    /// The caller has said that there are `len`.
    pub(crate) unsafe fn list(self, len: usize, name: &str) -> Outcome<Vec<T>> {
        (0..len).map(|index| Self(self.0.wrapping_add(index)).get(name)).collect()
    }

    /// # Safety
    ///
    /// The caller has said that there is a `U` at so many bytes from here.
    pub(crate) unsafe fn field<U>(self, offset: usize) -> In<U> {
        In(self.0.wrapping_byte_add(offset).cast())
    }
}

impl Text {
    /// `None` for an empty string too.
    pub(crate) fn get(self) -> Option<String> {
        // SAFETY: C vouches that it ends in a 0 unless it is null.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })?;
        (!text.is_empty()).then(|| text.to_string_lossy().into_owned())
    }
}

/// A count or a rank.
pub(crate) fn natural(value: c_int, name: &str) -> Outcome<usize> {
    usize::try_from(value).map_err(|_| Failure::argument(format!("{name} is {value}, which is negative")))
}

/// The entry of `table` that a constant of C's stands for.
#[inline]
pub(crate) fn numbered<T: Copy>(table: &[T], number: c_int) -> Option<T> {
    table.get(usize::try_from(number).ok()?).copied()
}
