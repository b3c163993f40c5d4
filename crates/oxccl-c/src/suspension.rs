//! Suspend and resume. The ranks give their GPU memory back by moving to an engine without a GPU, unless something still
//! needs its addresses or its threads.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

use oxccl::{Calls, Communicator, Device, Op};

use crate::comm::{Comm, Phase, release};
use crate::errand::Errand;
use crate::failure::{Code, Failure, Outcome};
use crate::group;
use crate::handles::Handle;
use crate::pointer::{Out, numbered};

const SUSPEND_MEMORY: c_int = 1;

fn can_move(comm: &Comm, engine: &Communicator) -> bool {
    comm.device.is_some() && !engine.has_graphs() && engine.host_stream(0).is_none() && comm.state().windows.is_empty()
}

fn suspend(comm: &Comm) -> Outcome {
    let engine = comm.engine()?;
    engine.flush()?;
    let mut all_can_move = [u8::from(can_move(comm, &engine))];
    engine.all_reduce(&mut all_can_move, Op::Min)?;
    let freed = (all_can_move == [1]).then(|| engine.gpu_bytes());
    if freed.is_some() {
        comm.install(engine.moved_to(Device::Cpu)?)?;
        release(engine, Duration::from_secs(1));
    }
    comm.state().phase = Phase::Suspended(freed);
    // The memory is free once the peers have unmapped it too.
    Ok(comm.engine()?.barrier()?)
}

fn resume(comm: &Comm) -> Outcome {
    let engine = comm.engine()?;
    match &comm.device {
        Some(device) if engine.cuda_device().is_none() => {
            comm.install(engine.moved_to(Device::Cuda(device.ordinal()))?)?
        }
        _ => engine.barrier()?,
    }
    comm.state().phase = Phase::Working;
    Ok(())
}

fn submit(comm: Handle, suspends: bool) -> Outcome<Code> {
    let comm = comm.find()?;
    let work = match (comm.idle()?.1, suspends) {
        (Phase::Working, true) => suspend,
        (Phase::Suspended(_), false) => resume,
        (phase, _) => return Err(phase.refusal()),
    };
    let own = Arc::clone(&comm);
    Errand::new(&[&comm], move || work(&own)).submit()
}

fn statistic(comm: &Comm, which: c_int) -> Outcome<usize> {
    let (engine, phase) = comm.idle()?;
    let (total, movable) = match phase {
        Phase::Suspended(Some(freed)) => (freed, freed),
        Phase::Working if can_move(comm, &engine) => (engine.gpu_bytes(), engine.gpu_bytes()),
        _ => (engine.gpu_bytes(), 0),
    };
    let statistics = [movable, matches!(phase, Phase::Suspended(_)).into(), total - movable, total];
    numbered(&statistics, which)
        .ok_or_else(|| Failure::argument(format!("{which} is no memory statistic: they are 0 to 3")))
}

entries! {
    ["nccl", "pnccl"]
    fn CommSuspend(comm: Handle, flags: c_int) -> Code {
        group::member(|| match flags {
            0 => comm.find()?.working().map(|_| Code::Success),
            SUSPEND_MEMORY => submit(comm, true),
            _ => Err(Failure::argument(format!("the flags are {flags}: use NCCL_SUSPEND_MEM"))),
        })
    }
    fn CommResume(comm: Handle) -> Code { group::member(|| submit(comm, false)) }
    fn CommMemStats(comm: Handle, which: c_int, value: Out<u64>) -> () {
        value.place("value")?.set(statistic(&*comm.find()?, which)? as u64);
        Ok(())
    }
}
