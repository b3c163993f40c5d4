//! The driver's types and constants. Each constant has the name that `cuda.h` gives it.

use std::ffi::c_void;
use std::ptr;

pub const CUDA_SUCCESS: i32 = 0;
pub const CUDA_ERROR_STUB_LIBRARY: i32 = 34;
pub const CUDA_ERROR_NO_DEVICE: i32 = 100;
pub const CUDA_ERROR_NOT_READY: i32 = 600;
pub const CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED: i32 = 704;

pub const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: u32 = 16;
pub const CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: u32 = 33;
pub const CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID: u32 = 34;
pub const CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: u32 = 50;
pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: u32 = 75;
pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: u32 = 76;
pub const CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED: u32 = 3;
pub const CU_FUNC_ATTRIBUTE_NUM_REGS: u32 = 4;
pub const CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;

pub const CU_STREAM_NON_BLOCKING: u32 = 1;
pub const CU_STREAM_MEM_OP_WAIT_VALUE_32: u32 = 1;
pub const CU_STREAM_MEM_OP_WRITE_VALUE_32: u32 = 2;
pub const CU_STREAM_WAIT_VALUE_GEQ: u32 = 0;
pub const CU_STREAM_WRITE_VALUE_DEFAULT: u32 = 0;
pub const CU_EVENT_DISABLE_TIMING: u32 = 2;
pub const CU_EVENT_RECORD_EXTERNAL: u32 = 1;
pub const CU_EVENT_WAIT_EXTERNAL: u32 = 1;

pub const CU_STREAM_CAPTURE_MODE_THREAD_LOCAL: u32 = 1;
pub const CU_STREAM_CAPTURE_MODE_RELAXED: u32 = 2;
pub const CU_STREAM_CAPTURE_STATUS_NONE: u32 = 0;
pub const CU_STREAM_CAPTURE_STATUS_ACTIVE: u32 = 1;
pub const CU_USER_OBJECT_NO_DESTRUCTOR_SYNC: u32 = 1;
pub const CU_GRAPH_USER_OBJECT_MOVE: u32 = 1;

pub const CU_MEM_ALLOCATION_TYPE_PINNED: u32 = 1;
pub const CU_MEM_HANDLE_TYPE_NONE: u32 = 0;
pub const CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR: u32 = 1;
pub const CU_MEM_LOCATION_TYPE_DEVICE: u32 = 1;
pub const CU_MEM_ACCESS_FLAGS_PROT_READWRITE: u32 = 3;
pub const CU_MEM_ALLOC_GRANULARITY_MINIMUM: u32 = 0;
pub const CU_MEMHOSTREGISTER_PORTABLE: u32 = 1;
pub const CU_MEMHOSTREGISTER_DEVICEMAP: u32 = 2;
pub const CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS: u32 = 1;

pub const CU_MEMORYTYPE_HOST: u32 = 1;
pub const CU_POINTER_ATTRIBUTE_MEMORY_TYPE: u32 = 2;
pub const CU_POINTER_ATTRIBUTE_IS_MANAGED: u32 = 8;
pub const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: u32 = 9;
pub const CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: u32 = 10;
pub const CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: u32 = 11;
pub const CU_POINTER_ATTRIBUTE_RANGE_SIZE: u32 = 12;

/// Any of the driver's opaque pointers: a context, event, graph, node, module and so on.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(pub *mut c_void);

impl Handle {
    pub const NULL: Self = Self(ptr::null_mut());
}

// SAFETY: only the driver follows the pointer, and its objects belong to no thread.
unsafe impl Send for Handle {}
// SAFETY: the driver locks its objects, except graphs under construction, which `Capture` keeps on one thread.
unsafe impl Sync for Handle {}

/// `CUipcMemHandle`. A struct, because it is passed by value.
#[repr(C)]
pub struct IpcHandle(pub [u8; 64]);

/// `CUmemLocation`.
#[repr(C)]
pub struct Location {
    pub kind: u32,
    pub id: i32,
}

/// `CUmemAllocationProp`.
#[repr(C)]
pub struct AllocationProperties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: Location,
    pub win32_metadata: usize,
    pub flags: [u8; 8],
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub struct Access {
    pub location: Location,
    pub flags: u32,
}

/// `CUstreamBatchMemOpParams`, as a 32-bit wait or write. Padding is spelled out so that the driver sees zeros.
#[repr(C)]
#[derive(Default)]
pub struct MemoryOperation {
    operation: u32,
    after_operation: u32,
    address: u64,
    value: u32,
    after_value: u32,
    flags: u32,
    after_flags: [u32; 5],
}

impl MemoryOperation {
    pub fn new(operation: u32, address: u64, value: u32, flags: u32) -> Self {
        Self { operation, address, value, flags, ..Self::default() }
    }
}

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: *mut c_void,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

/// `CUlaunchAttribute`, with an integer for its value.
#[repr(C, align(8))]
#[derive(Default)]
pub struct LaunchAttribute {
    id: u32,
    after_id: u32,
    value: u32,
    after_value: [u32; 15],
}

impl LaunchAttribute {
    pub fn new(id: u32, value: u32) -> Self {
        Self { id, value, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected numbers are a C compiler's, for the headers of CUDA 12.1, 12.9 and 13.
    macro_rules! assert_layout {
        ($type:ty, $size:expr, $align:expr $(, $field:ident at $offset:expr)*) => {
            assert_eq!((size_of::<$type>(), align_of::<$type>()), ($size, $align), stringify!($type));
            $(assert_eq!(std::mem::offset_of!($type, $field), $offset, stringify!($field));)*
        };
    }

    #[test]
    fn structs_are_laid_out_as_in_the_header() {
        assert_layout!(Handle, 8, 8);
        assert_layout!(IpcHandle, 64, 1);
        assert_layout!(Location, 8, 4, kind at 0, id at 4);
        assert_layout!(Access, 12, 4, location at 0, flags at 8);
        assert_layout!(AllocationProperties, 32, 8, kind at 0, handle_types at 4, location at 8);
        assert_layout!(AllocationProperties, 32, 8, win32_metadata at 16, flags at 24);
        assert_layout!(MemoryOperation, 48, 8, operation at 0, address at 8, value at 16, flags at 24);
        assert_layout!(LaunchConfig, 56, 8, block at 12, stream at 32, attributes at 40, attribute_count at 48);
        assert_layout!(LaunchAttribute, 72, 8, id at 0, value at 8);
    }
}
