//! One end of a reliable connection.

use std::ops::Range;
use std::ptr;

use serde::{Deserialize, Serialize};

use crate::abi::*;
use crate::library::{Object, check};
use crate::{Address, Channel, CompletionQueue, Error, Fabric, Registration, Remote, Result};

/// Sizes of inline data to ask for, in turn. No call tells a device's limit.
const INLINE_BYTES: [u32; 3] = [220, 64, 0];
/// The most that the field holds. For a receiver that is not ready, it means for ever.
const RETRIES: u8 = 7;
/// The code for 0.64 ms, after which a write that found no receive posted is sent again.
const NOT_READY_PAUSE: u8 = 12;
/// Queue pair numbers and sequence numbers have 24 bits.
const NUMBER_MASK: u32 = (1 << 24) - 1;

/// How many requests may be posted and not yet polled.
#[derive(Clone, Copy, Debug)]
pub struct Depths {
    /// Writes.
    pub writes: u8,
    /// Receives, each of which takes one of the peer's immediates.
    pub immediates: u8,
}

/// What the other end must know to connect to a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// Its port.
    pub address: Address,
    number: u32,
    first_packet: u32,
}

/// The bytes of a write.
pub enum Payload<'a> {
    /// Copied at once into the request. At most [`QueuePair::inline_bytes`].
    Inline(&'a [u8]),
    /// Read by the device at any time until the write completes.
    Registered(&'a Registration, Range<usize>),
}

/// An RDMA write.
pub struct Write<'a> {
    /// What is written.
    pub payload: Payload<'a>,
    /// Where it goes.
    pub to: Remote,
    /// What the peer's completion says. Without one, the peer gets no completion.
    pub immediate: Option<u32>,
    /// What our completion says.
    pub id: u64,
}

/// A reliable connection's queue pair, with a completion queue of its own that cannot overflow.
pub struct QueuePair {
    pair: Object<ibv_qp>,
    completions: CompletionQueue,
    endpoint: Endpoint,
    inline_bytes: usize,
}

impl QueuePair {
    /// A queue pair on the port of the channel's device at `address`. It takes receives, but no writes yet.
    pub fn new(channel: &Channel, address: Address, depths: Depths) -> Result<Self> {
        let completions = CompletionQueue::new(channel, u16::from(depths.writes) + u16::from(depths.immediates))?;
        let create = |inline| {
            let mut wanted = ibv_qp_init_attr {
                send_cq: completions.raw(),
                recv_cq: completions.raw(),
                max_send_wr: depths.writes.into(),
                max_recv_wr: depths.immediates.into(),
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: inline,
                qp_type: IBV_QPT_RC,
                ..zeroed()
            };
            // SAFETY: the domain and the completion queue live as long as the result.
            let pair = unsafe { (channel.device().verbs().ibv_create_qp)(channel.device().domain(), &raw mut wanted) };
            Object::new("ibv_create_qp", pair).map(|pair| (pair, inline as usize))
        };
        let [most, fewer @ ..] = INLINE_BYTES;
        let (pair, inline_bytes) =
            fewer.into_iter().fold(create(most), |made, inline| made.or_else(|_| create(inline)))?;

        // Numbers are reused, so a stray packet of an earlier connection is told apart by its sequence number.
        let mut random = [0; 4];
        _ = rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::NONBLOCK);
        // SAFETY: the queue pair lives.
        let number = unsafe { (*pair.raw()).qp_num };
        let endpoint = Endpoint { address, number, first_packet: u32::from_ne_bytes(random) & NUMBER_MASK };
        let this = Self { pair, completions, endpoint, inline_bytes };
        let initial = ibv_qp_attr { port_num: address.port, qp_access_flags: IBV_ACCESS_REMOTE_WRITE, ..zeroed() };
        this.enter(IBV_QPS_INIT, initial, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)?;
        Ok(this)
    }

    /// What to tell the other end.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// The longest [`Payload::Inline`].
    pub fn inline_bytes(&self) -> usize {
        self.inline_bytes
    }

    /// Where its requests complete.
    pub fn completions(&self) -> &CompletionQueue {
        &self.completions
    }

    /// Connects to `peer`. A packet is sent again after 4.096 µs times 2 to the power `timeout`, seven times at most;
    /// 0 waits for ever. On RoCE the kernel looks up the peer's MAC address here, which can take a second to fail.
    pub fn connect(&self, peer: &Endpoint, timeout: u8) -> Result<()> {
        let (ours, theirs) = (&self.endpoint.address, &peer.address);
        let mut path = ibv_ah_attr { port_num: ours.port, ..zeroed() };
        if let Fabric::InfiniBand { lid, .. } = theirs.fabric {
            path.dlid = lid;
        }
        if ours.needs_gids(theirs) {
            path = ibv_ah_attr { is_global: 1, dgid: theirs.gid.value.octets(), sgid_index: ours.gid.index, ..path };
            path.hop_limit = u8::MAX;
        }
        let receiving = ibv_qp_attr {
            ah_attr: path,
            path_mtu: IBV_MTU_256 + (ours.path_mtu(theirs) / 256).ilog2(),
            dest_qp_num: peer.number & NUMBER_MASK,
            rq_psn: peer.first_packet & NUMBER_MASK,
            max_dest_rd_atomic: 1,
            min_rnr_timer: NOT_READY_PAUSE,
            ..zeroed()
        };
        let of_the_path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        self.enter(IBV_QPS_RTR, receiving, of_the_path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)?;
        let sq_psn = self.endpoint.first_packet;
        let sending =
            ibv_qp_attr { timeout, retry_cnt: RETRIES, rnr_retry: RETRIES, sq_psn, max_rd_atomic: 1, ..zeroed() };
        let of_retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        self.enter(IBV_QPS_RTS, sending, of_retries | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC)
    }

    /// Breaks the connection, as a fault would: all requests, now and later, complete with an error.
    pub fn sever(&self) -> Result<()> {
        self.enter(IBV_QPS_ERR, zeroed(), 0)
    }

    fn enter(&self, state: u32, mut attributes: ibv_qp_attr, given: u32) -> Result<()> {
        attributes.qp_state = state;
        let modify = self.completions.device().verbs().ibv_modify_qp;
        // SAFETY: the queue pair lives, and the structure is whole.
        check("ibv_modify_qp", unsafe {
            modify(self.pair.raw(), &raw mut attributes, (given | IBV_QP_STATE).cast_signed())
        })
    }

    /// Makes room for one more of the peer's immediates.
    pub fn expect_immediate(&self) -> Result<()> {
        let (mut request, mut refused) = (zeroed::<ibv_recv_wr>(), ptr::null_mut());
        // SAFETY: the queue pair and its context live, and the request names no memory.
        unsafe {
            let post = (*(*self.pair.raw()).context).post_recv.ok_or(Error::Invalid("the device cannot receive"))?;
            check("ibv_post_recv", post(self.pair.raw(), &raw mut request, &raw mut refused))
        }
    }

    /// Starts a write. Writes arrive in the order in which they were posted, and each yields a completion.
    pub fn write(&self, write: Write) -> Result<()> {
        let (start, len, lkey, flags) = match write.payload {
            Payload::Inline([]) => (ptr::null(), 0, 0, 0),
            Payload::Inline(bytes) if bytes.len() <= self.inline_bytes => {
                (bytes.as_ptr(), bytes.len(), 0, IBV_SEND_INLINE)
            }
            Payload::Registered(source, range) if range.end <= source.memory().bytes() => {
                (source.memory().start().wrapping_add(range.start).cast_const(), range.len(), source.local_key(), 0)
            }
            _ => return Err(Error::Invalid("an RDMA write is longer than its source")),
        };
        let length = len.try_into().map_err(|_| Error::Invalid("an RDMA write is longer than 4 GiB"))?;
        let mut piece = ibv_sge { addr: start.expose_provenance() as u64, length, lkey };
        let (remote_addr, rkey) = write.to.parts();
        let mut request = ibv_send_wr {
            wr_id: write.id,
            sg_list: &raw mut piece,
            // Some devices read a length of 0 as 2 GiB.
            num_sge: (length > 0).into(),
            opcode: if write.immediate.is_some() { IBV_WR_RDMA_WRITE_WITH_IMM } else { IBV_WR_RDMA_WRITE },
            send_flags: flags | IBV_SEND_SIGNALED,
            imm_data: write.immediate.unwrap_or(0).to_be(),
            remote_addr,
            rkey,
            ..zeroed()
        };
        let mut refused = ptr::null_mut();
        // SAFETY: the queue pair and its context live. The request and inline bytes are copied before the call
        // returns, and the device reads other bytes only while their registration lasts.
        unsafe {
            let post = (*(*self.pair.raw()).context).post_send.ok_or(Error::Invalid("the device cannot send"))?;
            check("ibv_post_send", post(self.pair.raw(), &raw mut request, &raw mut refused))
        }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        let device = self.completions.device();
        if device.is_ours() {
            // SAFETY: the queue pair is ours, and its completion queue is dropped after this.
            unsafe { (device.verbs().ibv_destroy_qp)(self.pair.raw()) };
        }
    }
}
