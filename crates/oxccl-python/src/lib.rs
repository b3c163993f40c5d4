//! `oxccl._native`: Python's arrays, waits and exceptions, translated for the `oxccl` crate. `python/oxccl/_native.pyi`
//! describes the interface, and `docs/python.md` has the rules.
//!
//! Whatever may wait in the library runs without the GIL, since another thread may need that to let a peer go on.

mod arguments;
mod array;
mod calls;
mod communicator;
mod error;
mod flight;
mod group;
mod member;
mod operator;
mod patience;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<calls::Calls>()?;
    module.add_class::<communicator::Communicator>()?;
    module.add_class::<flight::Request>()?;
    module.add_class::<group::Group>()?;
    module.add_class::<operator::PreMulSum>()?;
    module.add_function(wrap_pyfunction!(communicator::unique_id, module)?)
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
