//! Loading kernels and launching them.

use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::Arc;

use crate::abi::{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, Handle, LaunchAttribute, LaunchConfig};
use crate::{Device, Error, RawStream, Result, Version};

/// Code loaded on one device.
///
/// It is unloaded when it and all its functions are dropped. Expect that to **block**, as loading does, while a
/// kernel polls or a stream waits.
#[derive(Clone, Debug)]
pub struct Module(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    device: Device,
    handle: Handle,
}

impl Module {
    /// Loads a whole cubin, or PTX. Blocks while a kernel polls or a stream waits.
    pub fn load(device: &Device, image: &[u8]) -> Result<Self> {
        // The driver reads ELF headers in place and PTX up to a NUL. Embedded bytes promise neither the alignment
        // nor the NUL, so it gets a copy that has both.
        let mut words = vec![0u64; image.len() / 8 + 1];
        // SAFETY: the new vector is longer than the image.
        unsafe { ptr::copy_nonoverlapping(image.as_ptr(), words.as_mut_ptr().cast(), image.len()) };
        let mut handle = Handle::NULL;
        // SAFETY: the output is a local, and the driver keeps its own copy of the image.
        device.relaxed(|driver| unsafe { driver.cuModuleLoadData(&mut handle, words.as_ptr().cast()) })?;
        Ok(Self(Arc::new(Loaded { device: device.clone(), handle })))
    }

    /// Finds a kernel and loads it fully, so that its first launch does not block. This call may block instead.
    pub fn function(&self, name: &str) -> Result<Function> {
        let name = CString::new(name).map_err(|_| Error::Invalid(format!("the kernel name {name:?} holds a NUL")))?;
        let mut handle = Handle::NULL;
        // SAFETY: the module is loaded, the name is a C string, and the output is a local.
        self.0.device.relaxed(|driver| unsafe {
            driver.cuModuleGetFunction(&mut handle, self.0.handle, name.as_ptr())?;
            driver.load_function(handle)
        })?;
        Ok(Function { module: Arc::clone(&self.0), handle })
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and no `Function` of it is left.
        let _ = self.device.relaxed(|driver| unsafe { driver.cuModuleUnload(self.handle) });
    }
}

/// A kernel. It keeps its [`Module`] loaded.
#[derive(Clone, Debug)]
pub struct Function {
    module: Arc<Loaded>,
    handle: Handle,
}

impl Function {
    /// How many blocks of `threads` threads fit on one multiprocessor at once.
    pub fn blocks_per_multiprocessor(&self, threads: u32) -> Result<u32> {
        let mut blocks = 0;
        // SAFETY: the function is loaded, and the output is a local.
        self.module.device.relaxed(|driver| unsafe {
            driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, self.handle, threads as i32, 0)
        })?;
        Ok(blocks as u32)
    }

    /// Queues `grid` blocks of `threads` threads, without dynamic shared memory. Allocates nothing.
    ///
    /// # Safety
    /// `params` must point to one value of the right type for each of the kernel's parameters; they are copied before
    /// this returns. Whatever the kernel touches must be its to touch until it ends.
    pub unsafe fn launch(&self, grid: u32, threads: u32, stream: RawStream, params: &[*const c_void]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_early_if(false, (grid, threads), stream, params) }
    }

    /// The same, but one that `is_early` may start before the kernel ahead of it has ended, if the driver can capture
    /// that.
    ///
    /// # Safety
    /// As for [`Self::launch`]. An early kernel runs `griddepcontrol.wait` before it touches any memory.
    pub unsafe fn launch_early_if(
        &self,
        is_early: bool,
        (grid, threads): (u32, u32),
        stream: RawStream,
        params: &[*const c_void],
    ) -> Result<()> {
        let device = &self.module.device;
        let _context = device.enter()?;
        let params = if params.is_empty() { ptr::null_mut() } else { params.as_ptr().cast_mut().cast() };
        let early = LaunchAttribute::new(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 1);
        let config = LaunchConfig {
            grid: [grid, 1, 1],
            block: [threads, 1, 1],
            shared_bytes: 0,
            stream: stream.0,
            attributes: &early,
            attribute_count: (is_early && device.driver().version >= Version { major: 12, minor: 3 }).into(),
        };
        // SAFETY: the caller vouches for the parameters. The driver only reads them and the configuration.
        unsafe { device.driver().cuLaunchKernelEx(&config, self.handle, params, ptr::null_mut()) }
    }
}
