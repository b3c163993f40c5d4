//! The ranks of one host map each other's scratch, and prove that it works.

use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use oxccl_cuda::SharedMemory;

use super::abi::{Directory, Head, Words};
use super::executor::Reach;
use super::kernels::Gpu;
use super::layout::Layout;
use super::ledger::Ledger;
use super::resources::{Pinned, Resources};
use crate::bootstrap::Meeting;
use crate::health::{Health, Status};
use crate::job::Lane;
use crate::{Config, Error, Result};

/// A collective over `meeting`. The inner error says why some rank cannot reach its peers, and all ranks get it.
pub(super) fn share(
    meeting: &mut Meeting,
    gpu: &Gpu,
    health: &Health,
    layout: &Layout,
    reach: Reach,
    config: &Config,
) -> Result<Result<(Resources, Ledger), String>> {
    let own = create_scratch(gpu, layout);
    let offer = own.iter().map(|(_, file)| file.as_fd()).collect();
    let files = match compare(meeting, &own, offer)? {
        Ok(files) => files,
        Err(reason) => return Ok(Err(reason)),
    };
    let mapped = map_peers(gpu, health, layout, own?.0, files).and_then(|mut resources| {
        if config.loses_peer_writes {
            // Memory that no peer sees, in place of the next one's.
            resources.scratch[(health.rank + 1) % health.ranks] = create_scratch(gpu, layout)?.0;
        }
        let ledger = write_directory(gpu, health, layout, reach, &resources)?;
        write_patterns(gpu, health.rank, &resources.scratch).map(|()| (resources, ledger))
    });
    if let Err(reason) = compare(meeting, &mapped, Vec::new())? {
        return Ok(Err(reason));
    }
    let mapped = mapped?;
    let proved = check_patterns(gpu, health.rank, &mapped.0.scratch);
    Ok(compare(meeting, &proved, Vec::new())?.map(|_| mapped))
}

/// Tells all ranks how a step went, without ending the meeting. Gives each rank's file, or the first failure.
fn compare<T>(
    meeting: &mut Meeting,
    outcome: &Result<T>,
    file: Vec<BorrowedFd>,
) -> Result<Result<Vec<Option<OwnedFd>>, String>> {
    let failure = outcome.as_ref().err().map(|error| match error {
        Error::Cuda(cause) => cause.clone(),
        other => other.to_string(),
    });
    let all = meeting.exchange(Ok((failure, file)))?;
    Ok(all.into_iter().map(|(failure, mut files)| failure.map_or(Ok(files.pop()), Err)).collect())
}

fn create_scratch(gpu: &Gpu, layout: &Layout) -> Result<(SharedMemory, OwnedFd)> {
    let scratch = SharedMemory::create(&gpu.device, layout.scratch_bytes())?;
    let _context = gpu.device.enter()?;
    // SAFETY: the memory is new, and is kept until the fill is done.
    unsafe { gpu.stream().fill_bytes(scratch.address(), 0, layout.control_bytes())? };
    gpu.stream().synchronize()?;
    let file = scratch.export()?;
    Ok((scratch, file))
}

fn map_peers(
    gpu: &Gpu,
    health: &Health,
    layout: &Layout,
    own: SharedMemory,
    files: Vec<Option<OwnedFd>>,
) -> Result<Resources> {
    let mut resources = Resources::new(Lane::count(health.ranks));
    for (peer, file) in files.iter().enumerate().filter(|&(peer, _)| peer != health.rank) {
        let file = file.as_ref().ok_or_else(|| no_access(health.rank, peer, "it sent none"))?;
        let scratch = SharedMemory::import(&gpu.device, file.as_fd(), layout.scratch_bytes());
        resources.scratch.push(scratch.map_err(|cause| no_access(health.rank, peer, cause))?);
    }
    resources.scratch.insert(health.rank, own);
    resources.roster = Some(Pinned::new(&gpu.device, Arc::clone(health.roster.mapping()))?);
    Ok(resources)
}

fn no_access(rank: usize, peer: usize, cause: impl std::fmt::Display) -> Error {
    Error::Cuda(format!("the GPU of rank {rank} has no working peer access to the memory of rank {peer}: {cause}"))
}

/// Tells the kernels where everything is, a new ledger included.
fn write_directory(gpu: &Gpu, health: &Health, layout: &Layout, reach: Reach, resources: &Resources) -> Result<Ledger> {
    let (memory, ledger) = resources.pin(&gpu.device, Ledger::bytes())?;
    let directory = Directory {
        failure: resources.roster_address(health.roster.failure()),
        gone: resources.roster_address(&health.status(0).gone),
        bells: resources.roster_address(&health.status(0).gpu_bells),
        lacks: resources.roster_address(&health.status(0).gpu_lacks),
        status_bytes: size_of::<Status>() as u64,
        report: resources.roster_address(&health.status(health.rank).gpu_report),
        ledger,
        in_process: reach.in_process,
        scratch_bytes: layout.scratch_bytes() as u64,
        packets: layout.packets.offset as u32,
        packet_bytes: layout.packets.bytes as u32,
        registers: layout.registers.offset as u32,
        unused: 0,
        scratch: std::array::from_fn(|rank| resources.scratch.get(rank).map_or(0, |scratch| scratch.address())),
    };
    resources.scratch[health.rank].write(offset_of!(Head, directory), directory.bytes(), gpu.stream())?;
    // SAFETY: `pin` gives the memory to nobody else while the ledger, or the resources that kernels need, hold it.
    Ok(unsafe { Ledger::new(memory) })
}

/// Where in the scratch of `owner` the rank `writer` leaves its mark, and the mark.
fn pattern(writer: usize, owner: usize) -> (usize, u32) {
    (offset_of!(Head, probes) + 4 * writer, 0xA55A_0000 | (writer << 8 | owner) as u32)
}

fn write_patterns(gpu: &Gpu, rank: usize, scratch: &[SharedMemory]) -> Result<()> {
    let _context = gpu.device.enter()?;
    for (owner, scratch) in scratch.iter().enumerate() {
        let (offset, mark) = pattern(rank, owner);
        // SAFETY: the word is this rank's to write, and is kept until the fill is done.
        unsafe { gpu.stream().fill_u32(scratch.address() + offset as u64, mark, 1)? };
    }
    Ok(gpu.stream().synchronize()?)
}

/// Some IOMMU and PCIe settings let a mapping succeed and then drop what goes through it.
fn check_patterns(gpu: &Gpu, rank: usize, scratch: &[SharedMemory]) -> Result<()> {
    for peer in 0..scratch.len() {
        // The peer's write to this rank, then this rank's read from the peer.
        for (owner, user) in [(rank, peer), (peer, rank)] {
            let ((offset, mark), mut found) = (pattern(peer, owner), [0; 4]);
            scratch[owner].read(offset, &mut found, gpu.stream())?;
            if u32::from_le_bytes(found) != mark {
                return Err(no_access(user, owner, "a test pattern was lost; check the IOMMU and PCIe ACS settings"));
            }
        }
    }
    Ok(())
}
