//! The raw layer: finds the driver, and turns each of its functions into a method that returns a `Result`.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::OnceLock;

use libloading::Library;

use crate::abi::*;
use crate::{Error, RawStream, Result, Version};

type Describe = unsafe extern "C" fn(i32, *mut *const c_char) -> i32;

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[cfg(test)]
        const SYMBOLS: &[&str] = &[$(stringify!($name)),*];

        /// The loaded driver. A method is safe to call under the rules of the C function of its name.
        #[allow(non_snake_case)]
        pub struct Driver {
            pub version: Version,
            errors: ErrorTexts,
            /// Absent before CUDA 12.4.
            cuFuncLoad: Option<unsafe extern "C" fn(Handle) -> i32>,
            $($name: unsafe extern "C" fn($($type),*) -> i32,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Driver {
            fn resolve(library: &Library, version: Version, errors: ErrorTexts) -> Result<Self> {
                // SAFETY: each field has the type that `cuda.h` declares for its symbol.
                unsafe {
                    let cuFuncLoad = symbol(library, "cuFuncLoad").ok();
                    Ok(Self { version, errors, cuFuncLoad, $($name: symbol(library, stringify!($name))?,)* })
                }
            }

            $(
                #[inline]
                pub unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                    // SAFETY: the caller keeps the function's rules.
                    self.errors.check(stringify!($name), unsafe { (self.$name)($($argument),*) })
                }
            )*
        }
    };
}

// These are the exported symbols, whose signatures never change, as CUDA 12.1 knows them. Later headers point some
// of the plain names at newer versions with more arguments, which a 12.1 driver lacks.
functions! {
    cuInit(flags: u32);
    cuDeviceGetCount(count: *mut i32);
    cuDeviceGet(device: *mut i32, ordinal: i32);
    cuDeviceGetName(name: *mut c_char, len: i32, device: i32);
    cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: i32);
    cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32);
    cuDeviceCanAccessPeer(can: *mut i32, device: i32, peer: i32);
    cuDeviceGetP2PAttribute(value: *mut i32, attribute: u32, device: i32, peer: i32);
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32);
    cuCtxGetCurrent(context: *mut Handle);
    cuCtxGetDevice(device: *mut i32);
    cuCtxSetCurrent(context: Handle);
    cuCtxSynchronize();
    cuCtxEnablePeerAccess(peer: Handle, flags: u32);

    cuStreamCreate(stream: *mut RawStream, flags: u32);
    cuStreamDestroy_v2(stream: RawStream);
    cuStreamSynchronize(stream: RawStream);
    cuStreamQuery(stream: RawStream);
    cuStreamGetId(stream: RawStream, id: *mut u64);
    cuStreamGetCtx(stream: RawStream, context: *mut Handle);
    cuStreamWaitEvent(stream: RawStream, event: Handle, flags: u32);
    cuStreamBatchMemOp_v2(stream: RawStream, count: u32, operations: *mut MemoryOperation, flags: u32);
    cuMemsetD8Async(to: u64, value: u8, count: usize, stream: RawStream);
    cuMemsetD32Async(to: u64, value: u32, count: usize, stream: RawStream);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, len: usize, stream: RawStream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, len: usize, stream: RawStream);
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: RawStream);
    cuMemcpyPeerAsync(to: u64, to_context: Handle, from: u64, from_context: Handle, len: usize, stream: RawStream);

    cuEventCreate(event: *mut Handle, flags: u32);
    cuEventDestroy_v2(event: Handle);
    cuEventRecord(event: Handle, stream: RawStream);
    cuEventRecordWithFlags(event: Handle, stream: RawStream, flags: u32);
    cuEventSynchronize(event: Handle);
    cuEventQuery(event: Handle);

    cuThreadExchangeStreamCaptureMode(mode: *mut u32);
    cuStreamBeginCapture_v2(stream: RawStream, mode: u32);
    cuStreamEndCapture(stream: RawStream, graph: *mut Handle);
    cuStreamGetCaptureInfo_v2(
        stream: RawStream, status: *mut u32, id: *mut u64, graph: *mut Handle, nodes: *mut *const Handle,
        count: *mut usize
    );
    cuGraphAddEventRecordNode(node: *mut Handle, graph: Handle, after: *const Handle, count: usize, event: Handle);
    cuGraphNodeGetDependencies(node: Handle, nodes: *mut Handle, count: *mut usize);
    cuGraphAddDependencies(graph: Handle, from: *const Handle, to: *const Handle, count: usize);
    cuGraphRemoveDependencies(graph: Handle, from: *const Handle, to: *const Handle, count: usize);
    cuUserObjectCreate(
        object: *mut Handle, value: *mut c_void, destroy: unsafe extern "C" fn(*mut c_void), count: u32, flags: u32
    );
    cuUserObjectRelease(object: Handle, count: u32);
    cuGraphRetainUserObject(graph: Handle, object: Handle, count: u32, flags: u32);
    cuGraphInstantiateWithFlags(instance: *mut Handle, graph: Handle, flags: u64);
    cuGraphUpload(instance: Handle, stream: RawStream);
    cuGraphLaunch(instance: Handle, stream: RawStream);
    cuGraphDestroy(graph: Handle);
    cuGraphExecDestroy(instance: Handle);

    cuMemAlloc_v2(address: *mut u64, len: usize);
    cuMemFree_v2(address: u64);
    cuMemGetAddressRange_v2(base: *mut u64, len: *mut usize, address: u64);
    cuMemHostRegister_v2(start: *mut c_void, len: usize, flags: u32);
    cuMemHostUnregister(start: *mut c_void);
    cuMemHostGetDevicePointer_v2(address: *mut u64, start: *mut c_void, flags: u32);
    cuPointerGetAttributes(count: u32, attributes: *mut u32, values: *mut *mut c_void, address: u64);
    cuIpcGetMemHandle(handle: *mut IpcHandle, address: u64);
    cuIpcOpenMemHandle_v2(address: *mut u64, handle: IpcHandle, flags: u32);
    cuIpcCloseMemHandle(address: u64);

    cuMemGetAllocationGranularity(granularity: *mut usize, properties: *const AllocationProperties, option: u32);
    cuMemCreate(allocation: *mut u64, len: usize, properties: *const AllocationProperties, flags: u64);
    cuMemRelease(allocation: u64);
    cuMemAddressReserve(address: *mut u64, len: usize, alignment: usize, hint: u64, flags: u64);
    cuMemAddressFree(address: u64, len: usize);
    cuMemMap(address: u64, len: usize, offset: usize, allocation: u64, flags: u64);
    cuMemUnmap(address: u64, len: usize);
    cuMemSetAccess(address: u64, len: usize, access: *const Access, count: usize);
    cuMemExportToShareableHandle(descriptor: *mut c_void, allocation: u64, kind: u32, flags: u64);
    cuMemImportFromShareableHandle(allocation: *mut u64, descriptor: *mut c_void, kind: u32);

    cuModuleLoadData(module: *mut Handle, image: *const c_void);
    cuModuleUnload(module: Handle);
    cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    cuFuncGetAttribute(value: *mut i32, attribute: u32, function: Handle);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut i32, function: Handle, threads: i32, shared: usize);
    cuLaunchKernelEx(config: *const LaunchConfig, function: Handle, params: *mut *mut c_void, extra: *mut *mut c_void);
}

/// The process's driver. The first call loads and initialises it, and its outcome stands.
pub fn driver() -> Result<&'static Driver> {
    static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
    DRIVER.get_or_init(|| Driver::load("libcuda.so.1".as_ref())).as_ref().map_err(Error::clone)
}

/// Turns the outcome of a stream's or an event's query into whether its work is done.
pub fn is_ready(query: Result<()>) -> Result<bool> {
    match query {
        Err(Error::Call { code: CUDA_ERROR_NOT_READY, .. }) => Ok(false),
        other => other.map(|()| true),
    }
}

impl Driver {
    fn load(path: &OsStr) -> Result<Self> {
        // SAFETY: the driver's initialisers ask nothing of us. It is never unloaded, so its symbols stay valid.
        let library = ManuallyDrop::new(unsafe { Library::new(path) }.map_err(|e| Error::Load(e.to_string()))?);

        // The version comes before the table, so that an old driver is not reported as a missing symbol.
        let mut number = 0;
        // SAFETY: the types are those of `cuda.h`, and these functions work before `cuInit`.
        let errors = unsafe {
            let errors =
                ErrorTexts { name: symbol(&library, "cuGetErrorName")?, text: symbol(&library, "cuGetErrorString")? };
            let get_version: unsafe extern "C" fn(*mut i32) -> i32 = symbol(&library, "cuDriverGetVersion")?;
            errors.check("cuDriverGetVersion", get_version(&mut number))?;
            errors
        };
        let version = Version { major: number as u32 / 1000, minor: number as u32 % 1000 / 10 };
        if version < Version::NEEDED {
            return Err(Error::DriverTooOld(version));
        }

        let driver = Self::resolve(&library, version, errors)?;
        // SAFETY: 0 is the only valid flag.
        match unsafe { driver.cuInit(0) } {
            Err(Error::Call { code: CUDA_ERROR_NO_DEVICE, .. }) => Err(Error::NoDevice),
            other => other.map(|()| driver),
        }
    }

    /// Finishes the lazy loading of a valid `function`, in the current context.
    pub unsafe fn load_function(&self, function: Handle) -> Result<()> {
        match self.cuFuncLoad {
            // SAFETY: the caller vouches for the function.
            Some(load) => self.errors.check("cuFuncLoad", unsafe { load(function) }),
            // SAFETY: as above. Older drivers load a function to answer for its attributes.
            None => unsafe { self.cuFuncGetAttribute(&mut 0, CU_FUNC_ATTRIBUTE_NUM_REGS, function) },
        }
    }
}

/// Looks up a function whose type must be `F`, in a library that must stay loaded.
unsafe fn symbol<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type and the lifetime.
    unsafe { library.get::<F>(name.as_bytes()) }.map(|symbol| *symbol).map_err(|e| Error::Load(e.to_string()))
}

/// The driver's words for its error codes.
struct ErrorTexts {
    name: Describe,
    text: Describe,
}

impl ErrorTexts {
    #[inline]
    fn check(&self, function: &'static str, code: i32) -> Result<()> {
        if code == CUDA_SUCCESS { Ok(()) } else { Err(self.error(function, code)) }
    }

    #[cold]
    fn error(&self, function: &'static str, code: i32) -> Error {
        // The stub fails every call, those that describe errors included.
        if code == CUDA_ERROR_STUB_LIBRARY {
            return Error::Load("the library found is the toolkit's stub; take it off the library path".into());
        }
        let ask = |describe: Describe| {
            let mut words = ptr::null();
            // SAFETY: the driver leaves null or a static C string, and is never unloaded.
            unsafe {
                describe(code, &mut words);
                if words.is_null() { None } else { CStr::from_ptr(words).to_str().ok() }
            }
        };
        let name = ask(self.name).unwrap_or("an unknown error");
        Error::Call { function, code, name, text: ask(self.text).unwrap_or("no description") }
    }
}

#[cfg(test)]
mod tests;
