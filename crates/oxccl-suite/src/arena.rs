//! Memory to put a buffer in, with pages on both sides that fault when touched.

use std::ptr;

use oxccl::SharedBuffer;
use oxccl_cuda::{GuardedMemory, Region};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use rustix::param::page_size;

use super::queue::Queue;

/// Smaller allocations on the GPU are parts of one block, and would be shared with each other.
const GPU_BLOCK: usize = 2 << 20;

enum Backing {
    Pages,
    Shared { _buffer: SharedBuffer<u8> },
    Guarded(GuardedMemory),
    Plain(oxccl_cuda::Memory),
}

pub struct Arena {
    pub address: usize,
    pub len: usize,
    backing: Backing,
    queue: Queue,
}

impl Arena {
    /// At least `len` bytes of the kind of memory that `queue` takes.
    pub fn private(queue: &Queue, len: usize) -> Self {
        if let Queue::Gpu(stream, _) = queue {
            let memory = GuardedMemory::new(stream.device(), len).unwrap();
            let (address, len) = (memory.address() as usize, memory.len());
            return Self { address, len, backing: Backing::Guarded(memory), queue: queue.clone() };
        }
        let (whole, access) = (Self::with_guards(len), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the place.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), whole, access, MapFlags::PRIVATE) }.unwrap();
        Self::guard(start.expose_provenance(), whole, Backing::Pages)
    }

    /// Memory that peers in other processes can read: on the GPU once it is registered. There it has no guards, and
    /// dropping it blocks while any kernel of the process waits.
    pub fn shareable(queue: &Queue, len: usize) -> Self {
        if let Queue::Gpu(stream, _) = queue {
            let memory = oxccl_cuda::Memory::new(stream.device(), len.max(1).next_multiple_of(GPU_BLOCK)).unwrap();
            let (address, len) = (memory.address() as usize, memory.len());
            return Self { address, len, backing: Backing::Plain(memory), queue: queue.clone() };
        }
        let mut buffer = SharedBuffer::<u8>::zeroed(Self::with_guards(len)).unwrap();
        Self::guard(buffer.as_mut_ptr().expose_provenance(), buffer.len(), Backing::Shared { _buffer: buffer })
    }

    fn with_guards(len: usize) -> usize {
        len.next_multiple_of(page_size()) + 2 * page_size()
    }

    fn guard(start: usize, whole: usize, backing: Backing) -> Self {
        let arena = Self { address: start + page_size(), len: whole - 2 * page_size(), backing, queue: Queue::Host };
        arena.protect_guards(MprotectFlags::empty());
        arena
    }

    fn protect_guards(&self, access: MprotectFlags) {
        for page in [self.address - page_size(), self.address + self.len] {
            // SAFETY: both pages are the arena's, and nothing refers to them.
            unsafe { mprotect(ptr::with_exposed_provenance_mut(page), page_size(), access) }.unwrap();
        }
    }

    fn on_gpu(&self) -> Option<&Region> {
        match &self.backing {
            Backing::Guarded(memory) => Some(memory),
            Backing::Plain(memory) => Some(memory),
            _ => None,
        }
    }

    pub fn pointer(&self, offset: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address + offset)
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.len);
        // A copy that waited inside the driver could hold up those of other ranks.
        self.queue.drain();
        match self.on_gpu() {
            Some(region) => region.write(offset, bytes, self.queue.stream().raw()).unwrap(),
            // SAFETY: the range is in the arena, to which there are no references.
            None => unsafe { self.pointer(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) },
        }
    }

    pub fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        assert!(offset + len <= self.len);
        self.queue.drain();
        let mut bytes = vec![0; len];
        match self.on_gpu() {
            Some(region) => region.read(offset, &mut bytes, self.queue.stream().raw()).unwrap(),
            // SAFETY: the range is in the arena.
            None => unsafe { self.pointer(offset).copy_to_nonoverlapping(bytes.as_mut_ptr(), len) },
        }
        bytes
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        match self.backing {
            Backing::Pages => {
                let start = ptr::with_exposed_provenance_mut(self.address - page_size());
                // SAFETY: this is the mapping that `private` made.
                unsafe { munmap(start, Self::with_guards(self.len)) }.unwrap();
            }
            Backing::Shared { .. } => self.protect_guards(MprotectFlags::READ | MprotectFlags::WRITE),
            _ => self.queue.drain(),
        }
    }
}
