//! How communicators begin and end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxccl::{Communicator as Engine, Config, Device, UniqueId};
use pyo3::prelude::*;

use crate::calls::{Calls, Way};
use crate::error::{Raise, refusal};
use crate::member::Member;
use crate::patience::{self, aside};

/// Makes an ID to hand to every rank. It holds a secret: whoever has it can join.
#[pyfunction]
pub(crate) fn unique_id(py: Python<'_>) -> PyResult<Vec<u8>> {
    py.detach(UniqueId::new).raise(py).map(|id| id.to_bytes().into())
}

/// One rank's membership of a set of ranks. Its calls block on host memory, and go on a stream for CUDA memory.
#[pyclass(frozen, extends = Calls, module = "oxccl")]
pub(crate) struct Communicator {
    member: Arc<Member>,
    /// This rank's number, from 0.
    #[pyo3(get)]
    rank: usize,
    /// The number of ranks.
    #[pyo3(get)]
    size: usize,
    /// This rank's number among the ranks on its host.
    #[pyo3(get)]
    local_rank: usize,
    /// The ordinal of this rank's CUDA device, if it has one.
    #[pyo3(get)]
    device: Option<usize>,
}

fn wrap(py: Python<'_>, engine: Engine) -> PyResult<Py<Communicator>> {
    let (rank, size, local_rank, device) = (engine.rank(), engine.size(), engine.local_rank(), engine.cuda_device());
    let member = Member::new(engine);
    let calls = PyClassInitializer::from(Calls { member: Arc::clone(&member), way: Way::Blocking });
    Py::new(py, calls.add_subclass(Communicator { member, rank, size, local_rank, device }))
}

fn natural(py: Python<'_>, value: i64, role: &str) -> PyResult<usize> {
    usize::try_from(value).map_err(|_| refusal(py, format_args!("{role} cannot be {value}")))
}

/// The environment's settings, with these over them.
fn config(py: Python<'_>, device: Option<&Bound<'_, PyAny>>, timeout: Option<f64>) -> PyResult<Config> {
    let device = match device {
        None => Device::Cpu,
        Some(device) if device.eq("local")? => Device::CudaByLocalRank,
        Some(device) => device.extract().map(Device::Cuda).map_err(|_| {
            refusal(py, format_args!("{device:?} is no device: use None, the ordinal of a CUDA device, or 'local'"))
        })?,
    };
    let mut config = Config::from_env().raise(py)?.with_device(device);
    match patience::seconds(py, timeout)? {
        Some(timeout) if timeout.is_zero() => return Err(refusal(py, "a communicator's timeout must be above 0")),
        timeout => config.timeout = timeout.or(config.timeout),
    }
    Ok(config)
}

impl Communicator {
    /// Runs a collective that makes another communicator. An interrupt aborts this one.
    fn beget<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Engine) -> oxccl::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let engine = self.member.engine(py)?;
        aside(py, move || work(&engine), || self.member.abort())
    }
}

#[pymethods]
impl Communicator {
    /// Joins the job that `oxccl run`, `torchrun`, `mpirun` or `srun` started this process in.
    #[staticmethod]
    #[pyo3(signature = (*, device=None, timeout=None))]
    fn from_env(py: Python<'_>, device: Option<&Bound<'_, PyAny>>, timeout: Option<f64>) -> PyResult<Py<Self>> {
        let config = config(py, device, timeout)?;
        wrap(py, aside(py, move || Engine::from_launcher(&config), || {})?)
    }

    /// Becomes `rank` of the `size` ranks that hold `id`. Returns once all have joined.
    #[staticmethod]
    #[pyo3(signature = (id, rank, size, *, device=None, timeout=None))]
    fn join(
        py: Python<'_>,
        id: &[u8],
        rank: i64,
        size: i64,
        device: Option<&Bound<'_, PyAny>>,
        timeout: Option<f64>,
    ) -> PyResult<Py<Self>> {
        let (id, config) = (UniqueId::from_bytes(id).raise(py)?, config(py, device, timeout)?);
        let (rank, size) = (natural(py, rank, "the rank")?, natural(py, size, "the size")?);
        if rank >= size {
            return Err(refusal(py, format_args!("there is no rank {rank} among {size}")));
        }
        let aborted = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&aborted);
        let join = move || Engine::join_until(&id, rank, size, &config, &flag);
        wrap(py, aside(py, join, || aborted.store(true, Relaxed))?)
    }

    /// All ranks of a new communicator, in order, for threads of this process.
    #[staticmethod]
    #[pyo3(signature = (size, *, device=None, timeout=None))]
    fn threads(
        py: Python<'_>,
        size: i64,
        device: Option<&Bound<'_, PyAny>>,
        timeout: Option<f64>,
    ) -> PyResult<Vec<Py<Self>>> {
        let (size, config) = (natural(py, size, "the size")?, config(py, device, timeout)?);
        aside(py, move || Engine::threads(size, &config), || {})?.into_iter().map(|engine| wrap(py, engine)).collect()
    }

    /// The same calls, which start and return a `Request`.
    #[getter]
    fn start(&self) -> Calls {
        Calls { member: Arc::clone(&self.member), way: Way::Started }
    }

    /// Raises the first cause of the communicator's failure, if it has failed.
    fn check(&self, py: Python<'_>) -> PyResult<()> {
        let engine = self.member.engine(py)?;
        py.detach(|| engine.check()).raise(py)
    }

    /// Gives up, from any thread and with no help from peers.
    fn abort(&self, py: Python<'_>) {
        py.detach(|| self.member.abort());
    }

    /// Waits for the calls that are under way, and leaves.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.member.close(py)
    }

    /// A collective that makes one communicator for each `color`, ordered by `key`. A rank without a color gets none.
    #[pyo3(signature = (color, key=0))]
    fn split(&self, py: Python<'_>, color: Option<u32>, key: i64) -> PyResult<Option<Py<Self>>> {
        self.beget(py, move |engine| engine.split(color, key))?.map(|engine| wrap(py, engine)).transpose()
    }

    /// Makes a communicator without the ranks to `exclude`: by default those that its failure names.
    #[pyo3(signature = (exclude=None))]
    fn shrink(&self, py: Python<'_>, exclude: Option<Vec<usize>>) -> PyResult<Py<Self>> {
        wrap(py, self.beget(py, move |engine| engine.shrink(exclude.as_deref()))?)
    }

    /// A collective that makes a communicator of `size` ranks. Newcomers join with `id`, which one rank here must pass.
    #[pyo3(signature = (size, id=None))]
    fn grow(&self, py: Python<'_>, size: usize, id: Option<&[u8]>) -> PyResult<Py<Self>> {
        let id = id.map(UniqueId::from_bytes).transpose().raise(py)?;
        wrap(py, self.beget(py, move |engine| engine.grow(size, id.as_ref()))?)
    }

    /// The ranks that are habitually last. It is no collective.
    fn stragglers(&self, py: Python<'_>) -> PyResult<Vec<usize>> {
        let engine = self.member.engine(py)?;
        aside(py, move || Ok(engine.wait_statistics()?.stragglers), || {})
    }

    fn __enter__(comm: Bound<'_, Self>) -> Bound<'_, Self> {
        comm
    }

    /// After an exception, peers may never do their part.
    fn __exit__(
        &self,
        py: Python<'_>,
        class: Option<&Bound<'_, PyAny>>,
        _value: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        class.inspect(|_| self.abort(py));
        self.close(py)
    }

    fn __repr__(&self) -> String {
        format!("<oxccl.Communicator: rank {} of {}>", self.rank, self.size)
    }
}
