//! How a device reports what it has done, and how a thread sleeps until it does.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;

use crate::abi::*;
use crate::library::{Object, check, string};
use crate::{Device, Error, Result};

/// A descriptor that becomes readable when an [armed](CompletionQueue::arm) queue gets a completion. Clones share it.
#[derive(Clone)]
pub struct Channel(Arc<OwnedChannel>);

struct OwnedChannel {
    channel: Object<ibv_comp_channel>,
    device: Device,
}

impl Channel {
    /// A channel for any number of the device's queues.
    pub fn new(device: &Device) -> Result<Self> {
        // SAFETY: the context is open.
        let channel = unsafe { (device.verbs().ibv_create_comp_channel)(device.context()) };
        let channel = Object::new("ibv_create_comp_channel", channel)?;
        let channel = Self(Arc::new(OwnedChannel { channel, device: device.clone() }));
        rustix::io::ioctl_fionbio(&channel, true)
            .map_err(|errno| Error::Call { function: "ioctl", errno: errno.raw_os_error() })?;
        Ok(channel)
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Takes all events, so that the descriptor is no longer readable. Never blocks.
    pub fn clear(&self) {
        let verbs = self.device().verbs();
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel lives, and the destruction of a queue waits until its events are acknowledged.
        unsafe {
            while (verbs.ibv_get_cq_event)(self.0.channel.raw(), &raw mut queue, &raw mut context) == 0 {
                (verbs.ibv_ack_cq_events)(queue, 1);
            }
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel lives.
        unsafe { BorrowedFd::borrow_raw((*self.0.channel.raw()).fd) }
    }
}

impl Drop for OwnedChannel {
    fn drop(&mut self) {
        if self.device.is_ours() {
            // SAFETY: each of its queues holds a reference, so none is left.
            unsafe { (self.device.verbs().ibv_destroy_comp_channel)(self.channel.raw()) };
        }
    }
}

/// A request that has ended well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// The write with this ID, and all before it, are in the peer's memory.
    Written(u64),
    /// A peer's write with this *immediate*, the 32 bits that it carries beside its data, and all before it, are in this
    /// process's memory.
    Immediate(u32),
}

/// Where the completions of one queue pair gather.
pub struct CompletionQueue {
    queue: Object<ibv_cq>,
    channel: Channel,
}

impl CompletionQueue {
    pub(crate) fn new(channel: &Channel, depth: u16) -> Result<Self> {
        let device = channel.device();
        // SAFETY: the context and the channel live as long as the result, and every device has vector 0.
        let queue = unsafe {
            (device.verbs().ibv_create_cq)(device.context(), depth.into(), ptr::null_mut(), channel.0.channel.raw(), 0)
        };
        Ok(Self { queue: Object::new("ibv_create_cq", queue)?, channel: channel.clone() })
    }

    /// The oldest completion, if there is one. An error is that of a request, or of the device.
    pub fn poll(&self) -> Result<Option<Completion>> {
        let mut entry = zeroed::<ibv_wc>();
        // SAFETY: the queue and its context live, and there is room for one entry.
        let count = unsafe {
            let poll = (*(*self.raw()).context).poll_cq.ok_or(Error::Invalid("the device cannot poll"))?;
            poll(self.raw(), 1, &raw mut entry)
        };
        match (count, entry.status) {
            (..0, _) => Err(Error::Call { function: "ibv_poll_cq", errno: libc::EIO }),
            (0, _) => Ok(None),
            (_, IBV_WC_SUCCESS) if entry.opcode & IBV_WC_RECV == 0 => Ok(Some(Completion::Written(entry.wr_id))),
            (_, IBV_WC_SUCCESS) => Ok(Some(Completion::Immediate(u32::from_be(entry.imm_data)))),
            (_, status) => {
                // SAFETY: the function takes any number, and returns a static string.
                let text = unsafe { string((self.device().verbs().ibv_wc_status_str)(status)) };
                Err(Error::Request { status, text, vendor: entry.vendor_err })
            }
        }
    }

    /// Has the next completion make the channel readable. Earlier ones do not, so poll once more before sleeping.
    pub fn arm(&self) -> Result<()> {
        // SAFETY: the queue and its context live.
        unsafe {
            let arm = (*(*self.raw()).context).req_notify_cq.ok_or(Error::Invalid("the device cannot notify"))?;
            check("ibv_req_notify_cq", arm(self.raw(), 0))
        }
    }

    pub(crate) fn device(&self) -> &Device {
        self.channel.device()
    }

    pub(crate) fn raw(&self) -> *mut ibv_cq {
        self.queue.raw()
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        if self.device().is_ours() {
            // SAFETY: its queue pair owns it, and is destroyed first.
            unsafe { (self.device().verbs().ibv_destroy_cq)(self.raw()) };
        }
    }
}
