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
    /// How the names of its functions end, and the words that they take.
    sizes: &'static [(&'static str, usize)],
    /// By major compute capability. It also runs on later minor versions.
    machine_code: [(u32, &'static [u8]); 4],
    ptx: &'static [u8],
}

macro_rules! images {
    ($folder:literal, $name:literal, $sizes:expr) => {
        Images {
            name: $name,
            sizes: $sizes,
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

/// The short one is for a call of up to two steps.
static EXECUTOR: Images =
    images!("executor", "execute", &[("short", SHORT_WORDS), ("small", SMALL_WORDS), ("large", LARGE_WORDS)]);
static FERRY: Images = images!("ferry", "ferry", &[("small", SMALL_WORDS), ("large", LARGE_WORDS)]);

/// A kernel's function for each size of parameters, from the fewest words on.
pub(super) struct Kernel(Vec<(usize, Function)>);

impl Kernel {
    fn load(device: &Device, images: &Images) -> Result<Self> {
        let module = Module::load(device, &image(images, device.compute_capability())?)?;
        let function = |&(size, words)| Ok((words, module.function(&format!("{}_{size}", images.name))?));
        images.sizes.iter().map(function).collect::<Result<_>>().map(Self)
    }

    /// The smallest function that takes `words`, which are padded to what it takes.
    pub(super) fn sized_for(&self, words: &mut Vec<u64>) -> &Function {
        let (len, function) = self.0.iter().find(|size| words.len() <= size.0).unwrap_or(&self.0[self.0.len() - 1]);
        words.resize(*len, 0);
        function
    }
}

/// A GPU with our kernels on it.
pub(super) struct Gpu {
    pub device: Device,
    pub executor: Kernel,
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
        let (executor, ferry) = (Kernel::load(&device, &EXECUTOR)?, Kernel::load(&device, &FERRY)?);
        let mut resident = u32::MAX;
        for (_, function) in &executor.0 {
            resident = resident.min(function.blocks_per_multiprocessor(THREADS)?);
        }
        let blocks = (resident * device.multiprocessors()) as usize;
        let (stream, (major, _)) = (Stream::new(&device)?, device.compute_capability());
        let can_start_early = major >= 9 && EXECUTOR.machine_code.iter().any(|code| code.0 == major);
        let gpu = Arc::new(Self { stream, device, executor, can_start_early, ferry, blocks });
        open.push(Arc::clone(&gpu));
        Ok(gpu)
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
            assert!(images.sizes.iter().all(|(size, _)| ptx.contains(&format!(".entry {}_{size}", images.name))));
        }
        assert!(image(&EXECUTOR, (6, 1)).unwrap_err().to_string().contains("needs 7.0"));
    }
}
