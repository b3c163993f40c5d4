//! The embedded kernels, and what else a process sets up once for each GPU. Loading a module or
//! creating a stream can block while a kernel waits, so both happen before any does.

use std::io::Read;
use std::sync::{Arc, Mutex};

use oxccl_cuda::{Device, Function, Module, RawStream, Stream};

use super::abi::{LARGE_WORDS, SHORT_WORDS, SMALL_WORDS, THREADS};
use crate::sync::lock;
use crate::{Error, Result};

/// One kernel's module, compiled for each kind of GPU.
struct Images {
    name: &'static str,
    /// By major compute capability. It also runs on later minor versions.
    machine_code: [(u32, &'static [u8]); 4],
    ptx: &'static [u8],
}

macro_rules! images {
    ($folder:literal, $name:literal) => {
        Images {
            name: $name,
            machine_code: [
                (7, include_bytes!(concat!("../../kernels/built/", $folder, "/sm_70.zst"))),
                (8, include_bytes!(concat!("../../kernels/built/", $folder, "/sm_80.zst"))),
                (9, include_bytes!(concat!("../../kernels/built/", $folder, "/sm_90.zst"))),
                (10, include_bytes!(concat!("../../kernels/built/", $folder, "/sm_100.zst"))),
            ],
            ptx: include_bytes!(concat!("../../kernels/built/", $folder, "/ptx.zst")),
        }
    };
}

static EXECUTOR: Images = images!("executor", "execute");
static FERRY: Images = images!("ferry", "ferry");

/// A kernel, for two sizes of parameters.
pub(super) struct Kernel {
    small: Function,
    large: Function,
}

impl Kernel {
    fn find(module: &Module, images: &Images) -> Result<Self> {
        let function = |size| module.function(&format!("{}_{size}", images.name));
        Ok(Self { small: function("small")?, large: function("large")? })
    }

    /// The smaller function that takes `words`, which are padded to what it takes.
    pub(super) fn sized_for(&self, words: &mut Vec<u64>) -> &Function {
        let (function, len) =
            if words.len() <= SMALL_WORDS { (&self.small, SMALL_WORDS) } else { (&self.large, LARGE_WORDS) };
        words.resize(len, 0);
        function
    }
}

/// A GPU with our kernels on it.
pub(super) struct Gpu {
    pub device: Device,
    executor: Kernel,
    /// The executor, for the parameters of one call with up to two steps.
    short: Function,
    /// Whether the executor's code waits by itself for the kernel ahead of it. PTX is for older GPUs too, and does not.
    pub can_start_early: bool,
    pub ferry: Kernel,
    /// How many blocks of the executor fit at once.
    pub blocks: usize,
    /// For start-up and other housekeeping, never for calls.
    stream: Stream,
}

impl Gpu {
    pub(super) fn open(ordinal: usize) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Arc<Gpu>>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        if let Some(gpu) = open.iter().find(|gpu| gpu.device.ordinal() == ordinal) {
            return Ok(Arc::clone(gpu));
        }
        let device = Device::open(ordinal)?;
        let load = |images| Ok::<_, Error>(Module::load(&device, &image(images, device.compute_capability())?)?);
        let (module, ferry) = (load(&EXECUTOR)?, Kernel::find(&load(&FERRY)?, &FERRY)?);
        let (executor, short) = (Kernel::find(&module, &EXECUTOR)?, module.function("execute_short")?);
        let mut resident = u32::MAX;
        for function in [&short, &executor.small, &executor.large] {
            resident = resident.min(function.blocks_per_multiprocessor(THREADS)?);
        }
        let blocks = (resident * device.multiprocessors()) as usize;
        let (stream, (major, _)) = (Stream::new(&device)?, device.compute_capability());
        let can_start_early = major >= 9 && EXECUTOR.machine_code.iter().any(|code| code.0 == major);
        let gpu = Arc::new(Self { stream, device, executor, short, can_start_early, ferry, blocks });
        open.push(Arc::clone(&gpu));
        Ok(gpu)
    }

    /// Like [`Kernel::sized_for`].
    pub(super) fn executor_for(&self, words: &mut Vec<u64>) -> &Function {
        if words.len() > SHORT_WORDS {
            return self.executor.sized_for(words);
        }
        words.resize(SHORT_WORDS, 0);
        &self.short
    }

    pub(super) fn stream(&self) -> RawStream {
        self.stream.raw()
    }
}

/// The module for a GPU of this compute capability.
fn image(images: &Images, (major, minor): (u32, u32)) -> Result<Vec<u8>> {
    if major < 7 {
        return Err(Error::Cuda(format!(
            "the GPU has compute capability {major}.{minor}, and oxccl needs 7.0 (Volta)"
        )));
    }
    let packed = images.machine_code.iter().find(|code| code.0 == major).map_or(images.ptx, |code| code.1);
    let damaged = |cause: &dyn std::fmt::Display| Error::Cuda(format!("the embedded kernels are damaged: {cause}"));
    let mut image = Vec::new();
    let mut decoder = ruzstd::decoding::StreamingDecoder::new(packed).map_err(|cause| damaged(&cause))?;
    decoder.read_to_end(&mut image).map_err(|cause| damaged(&cause))?;
    // PTX is read up to a NUL.
    image.push(0);
    Ok(image)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_gpus_get_machine_code_and_later_ones_get_ptx() {
        for images in [&EXECUTOR, &FERRY] {
            for capability in [(7, 0), (7, 5), (8, 9), (9, 0), (10, 3)] {
                assert!(image(images, capability).unwrap().starts_with(b"\x7fELF"));
            }
            let ptx = String::from_utf8(image(images, (12, 0)).unwrap()).unwrap();
            assert!(["small", "large"].iter().all(|size| ptx.contains(&format!(".entry {}_{size}", images.name))));
        }
        assert!(image(&EXECUTOR, (6, 1)).unwrap_err().to_string().contains("needs 7.0"));
    }
}
