//! The boundary: how a function is exported, and how its outcome becomes what C gets.

use std::ffi::{c_char, c_int};
use std::panic::{self, AssertUnwindSafe};

use crate::failure::{Code, Failure, Outcome};

/// Exports each function under each of the prefixes. Its body gives an [`Outcome`] of the type after the arrow.
///
/// The body is safe code, since the caller vouches for its pointers as the header says.
macro_rules! entries {
    ($prefixes:tt $(fn $name:ident $arguments:tt -> $answer:ty $body:block)*) => {$(
        entries!(@all $prefixes $name $arguments $answer $body);
    )*};
    (@all [$($prefix:literal),*] $name:ident $arguments:tt $answer:ty $body:block) => {
        const _: () = {
            #[allow(clippy::too_many_arguments)]
            fn body $arguments -> $crate::failure::Outcome<$answer> $body
            $(entries!(@one $prefix $name $arguments $answer);)*
        };
    };
    (@one $prefix:literal $name:ident ($($argument:ident: $type:ty),* $(,)?) $answer:ty) => {
        const _: () = {
            #[unsafe(export_name = concat!($prefix, stringify!($name)))]
            unsafe extern "C" fn entry($($argument: $type),*) -> <$answer as $crate::entry::Answer>::Raw {
                $crate::entry::guard(concat!($prefix, stringify!($name)), || body($($argument),*))
            }
        };
    };
}

/// What a function that has not failed tells its caller.
pub(crate) trait Answer {
    type Raw;

    fn raw(self) -> Self::Raw;

    fn failed(code: Code) -> Self::Raw;
}

/// Runs the `body` of the function of this `name`. A failure is logged and kept as the last error.
#[inline]
pub(crate) fn guard<A: Answer>(name: &str, body: impl FnOnce() -> Outcome<A>) -> A::Raw {
    match catch(body) {
        Ok(answer) => answer.raw(),
        Err(failure) => {
            let _ = panic::catch_unwind(|| failure.report(name));
            A::failed(failure.code)
        }
    }
}

#[inline]
pub(crate) fn catch<T>(body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(Failure::new(Code::Internal, format!("a bug in oxccl: {}", text.unwrap_or("a panic"))))
    })
}

impl Answer for Code {
    type Raw = c_int;

    fn raw(self) -> c_int {
        self as c_int
    }

    fn failed(code: Code) -> c_int {
        code.raw()
    }
}

impl Answer for () {
    type Raw = c_int;

    fn raw(self) -> c_int {
        Code::Success.raw()
    }

    fn failed(code: Code) -> c_int {
        code.raw()
    }
}

/// A number that is never negative, in place of a code.
impl Answer for c_int {
    type Raw = c_int;

    fn raw(self) -> c_int {
        self
    }

    fn failed(_: Code) -> c_int {
        -1
    }
}

impl Answer for *const c_char {
    type Raw = Self;

    fn raw(self) -> Self {
        self
    }

    fn failed(_: Code) -> Self {
        c"".as_ptr()
    }
}
