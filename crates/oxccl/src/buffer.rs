//! What the typed calls take as buffers.

use std::sync::Arc;

use crate::host_stream::Storage;
use crate::{Element, SharedBuffer};

/// Stands for the CPU's memory where GPU buffers name their stream's type.
#[derive(Clone, Copy, Debug)]
pub struct Host;

/// Elements that a call can read. `M` is [`Host`], or for GPU memory the type of the
/// [stream](crate::cuda::Stream) that orders its use.
///
/// # Safety
///
/// The view must describe initialised elements. In host memory they stay valid and unchanged for
/// `'a`. In GPU memory they do so for all work put on the stream while the view lives. For
/// [`StreamOrdered`](crate::StreamOrdered) the view is one that a stream buffer gave.
pub unsafe trait Buffer<M = Host> {
    /// The type of the elements.
    type Element: Element;

    /// Where the elements are.
    fn view<'a>(&'a self, memory: &'a M) -> View<'a>;
}

/// Elements that a call can also write.
///
/// # Safety
///
/// As for [`Buffer`], and nothing else reads or writes the elements meanwhile.
pub unsafe trait BufferMut<M = Host>: Buffer<M> {
    /// Where the elements are.
    fn view_mut<'a>(&'a mut self, memory: &'a M) -> View<'a>;
}

trait Guard {}
impl<T> Guard for T {}

/// The place of a [`Buffer`]'s elements.
pub struct View<'a> {
    pub(crate) address: usize,
    pub(crate) len: usize,
    /// Of a [`StreamBuffer`](crate::StreamBuffer).
    pub(crate) storage: Option<&'a Arc<Storage>>,
    _guard: Option<Box<dyn Guard + 'a>>,
}

impl<'a> View<'a> {
    /// `len` elements at `address`.
    pub fn new(address: usize, len: usize) -> Self {
        Self { address, len, storage: None, _guard: None }
    }

    pub(crate) fn of(self, storage: &'a Arc<Storage>) -> Self {
        Self { storage: Some(storage), ..self }
    }

    /// Adds a value to be dropped once the call is on its stream, such as one that records an event.
    ///
    /// The guard of a single call is dropped just before the method that makes the call returns. In a
    /// [`Group`](crate::Group) it is dropped once all calls have started, or when it is clear that
    /// its own will not. So in a scope or a group, a call on host memory outlasts its guard, and a
    /// guard cannot be what keeps host memory valid.
    ///
    /// A guard that panics there aborts the communicators with unfinished calls on host memory, as a
    /// panic in a [`scope`](crate::scope) does.
    pub fn with_guard(self, guard: impl Sized + 'a) -> Self {
        Self { _guard: Some(Box::new(guard)), ..self }
    }
}

macro_rules! host_buffers {
    ($([$($generics:tt)*] $buffer:ty;)*) => {$(
        // SAFETY: the view is of a slice that is borrowed for `'a`.
        unsafe impl<T: Element, $($generics)*> Buffer for $buffer {
            type Element = T;

            fn view<'a>(&'a self, _: &'a Host) -> View<'a> {
                View::new(self.as_ptr().expose_provenance(), self.len())
            }
        }

        // SAFETY: the view is of a slice that is borrowed mutably for `'a`.
        unsafe impl<T: Element, $($generics)*> BufferMut for $buffer {
            fn view_mut<'a>(&'a mut self, _: &'a Host) -> View<'a> {
                View::new(self.as_mut_ptr().expose_provenance(), self.len())
            }
        }
    )*};
}

host_buffers! {
    [] [T];
    [const N: usize] [T; N];
    [] Vec<T>;
    [] Box<[T]>;
    [] SharedBuffer<T>;
}

/// A collective's buffers: `(&input, &mut output)`, or `&mut buffer` for a call in place.
pub trait Buffers<'a, M = Host>: private::Sealed {
    /// The type of the elements.
    type Element: Element;

    #[doc(hidden)]
    fn views(self, memory: &'a M) -> private::Views<'a>;
}

pub(crate) mod private {
    use super::View;

    pub trait Sealed {}

    /// The buffers of one call. A call in place has an output alone.
    #[derive(Default)]
    pub struct Views<'a> {
        pub input: Option<View<'a>>,
        pub output: Option<View<'a>>,
    }
}

impl<B: ?Sized> private::Sealed for &mut B {}
impl<A: ?Sized, B: ?Sized> private::Sealed for (&A, &mut B) {}

impl<'a, M, B: BufferMut<M> + ?Sized> Buffers<'a, M> for &'a mut B {
    type Element = B::Element;

    fn views(self, memory: &'a M) -> private::Views<'a> {
        private::Views { input: None, output: Some(self.view_mut(memory)) }
    }
}

impl<'a, M, A, B> Buffers<'a, M> for (&'a A, &'a mut B)
where
    A: Buffer<M> + ?Sized,
    B: BufferMut<M, Element = A::Element> + ?Sized,
{
    type Element = A::Element;

    fn views(self, memory: &'a M) -> private::Views<'a> {
        private::Views { input: Some(self.0.view(memory)), output: Some(self.1.view_mut(memory)) }
    }
}
