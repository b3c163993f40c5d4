//! Devices, and making their contexts current.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::abi::*;
use crate::driver::{Driver, driver};
use crate::{Error, RelaxedCapture, Result};

/// How many GPUs the process sees. Never 0: that is [`Error::NoDevice`].
pub fn device_count() -> Result<usize> {
    let mut count = 0;
    // SAFETY: the output is a local.
    unsafe { driver()?.cuDeviceGetCount(&mut count)? };
    if count > 0 { Ok(count as usize) } else { Err(Error::NoDevice) }
}

/// How many hardware queues the driver gives a context. Streams share them, and so do the branches of graphs.
pub fn hardware_queues() -> usize {
    let asked = std::env::var("CUDA_DEVICE_MAX_CONNECTIONS").ok().and_then(|count| count.parse().ok());
    asked.filter(|count| (1..=32).contains(count)).unwrap_or(8)
}

/// The ordinal that `cudaGetDevice` would give: that of this thread's context, or else 0.
pub fn current_device() -> Result<usize> {
    let (driver, count) = (driver()?, device_count()?);
    let (mut context, mut current) = (Handle::NULL, 0);
    // SAFETY: the outputs are locals.
    unsafe {
        driver.cuCtxGetCurrent(&mut context)?;
        if context == Handle::NULL {
            return Ok(0);
        }
        driver.cuCtxGetDevice(&mut current)?;
        for ordinal in 0..count {
            let mut id = 0;
            driver.cuDeviceGet(&mut id, ordinal as i32)?;
            if id == current {
                return Ok(ordinal);
            }
        }
    }
    Err(Error::Invalid("the current context is on none of the visible devices".into()))
}

/// A GPU with its primary context, the one that the CUDA runtime uses too. Dropping it calls nothing.
#[derive(Clone)]
pub struct Device(Arc<Opened>);

struct Opened {
    driver: &'static Driver,
    id: i32,
    context: Handle,
    ordinal: usize,
    uuid: [u8; 16],
    name: String,
    multiprocessors: u32,
    compute_capability: (u32, u32),
}

impl Device {
    /// Opens a device, and retains its primary context for the life of the process.
    pub fn open(ordinal: usize) -> Result<Self> {
        let (driver, count) = (driver()?, device_count()?);
        if ordinal >= count {
            return Err(Error::Invalid(format!("there is no CUDA device {ordinal}: the process sees {count}")));
        }
        let _relaxed = RelaxedCapture::new()?;
        let (mut id, mut context, mut uuid, mut name) = (0, Handle::NULL, [0; 16], [0u8; 256]);
        // SAFETY: the outputs are locals of the sizes that the driver expects or is told.
        unsafe {
            driver.cuDeviceGet(&mut id, ordinal as i32)?;
            driver.cuDeviceGetUuid_v2(&mut uuid, id)?;
            driver.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, id)?;
            driver.cuDevicePrimaryCtxRetain(&mut context, id)?;
        }
        let attribute = |which| attribute(driver, id, which);
        Ok(Self(Arc::new(Opened {
            driver,
            id,
            context,
            ordinal,
            uuid,
            name: String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned(),
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            compute_capability: (
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
        })))
    }

    /// The device's number, which means nothing to another process.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// The identity that all processes agree on. Each MIG instance has its own.
    pub fn uuid(&self) -> [u8; 16] {
        self.0.uuid
    }

    /// The product name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The number of streaming multiprocessors.
    pub fn multiprocessors(&self) -> u32 {
        self.0.multiprocessors
    }

    /// The compute capability, as (major, minor).
    pub fn compute_capability(&self) -> (u32, u32) {
        self.0.compute_capability
    }

    /// The address on the PCI bus, as sysfs spells it.
    pub fn pci_address(&self) -> Result<String> {
        let attribute = |which| attribute(self.driver(), self.0.id, which);
        let (domain, bus) = (attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?, attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?);
        Ok(format!("{domain:04x}:{bus:02x}:{:02x}.0", attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?))
    }

    /// The UUIDs of the other visible GPUs on whose memory this one's atomics work. It opens none of them.
    pub fn peers_with_atomics(&self) -> Result<Vec<[u8; 16]>> {
        let (driver, mut peers) = (self.driver(), Vec::new());
        for ordinal in (0..device_count()?).filter(|&ordinal| ordinal != self.ordinal()) {
            let (mut peer, mut supported, mut uuid) = (0, 0, [0; 16]);
            // SAFETY: the outputs are locals.
            unsafe {
                driver.cuDeviceGet(&mut peer, ordinal as i32)?;
                driver.cuDeviceGetUuid_v2(&mut uuid, peer)?;
                let attribute = CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
                driver.cuDeviceGetP2PAttribute(&mut supported, attribute, self.0.id, peer)?;
            }
            peers.extend((supported != 0).then_some(uuid));
        }
        Ok(peers)
    }

    /// Whether this device can address `peer`'s memory. True if they are the same device.
    pub fn can_access_peer(&self, peer: &Device) -> Result<bool> {
        if self.0.id == peer.0.id {
            return Ok(true);
        }
        let mut can = 0;
        // SAFETY: the output is a local.
        unsafe { self.driver().cuDeviceCanAccessPeer(&mut can, self.0.id, peer.0.id)? };
        Ok(can != 0)
    }

    /// Lets this device address `peer`'s plain allocations. Succeeds if it already can.
    pub fn enable_peer_access(&self, peer: &Device) -> Result<()> {
        if self.0.id == peer.0.id {
            return Ok(());
        }
        // SAFETY: the peer's context is retained.
        match self.relaxed(|driver| unsafe { driver.cuCtxEnablePeerAccess(peer.context(), 0) }) {
            Err(Error::Call { code: CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, .. }) => Ok(()),
            other => other,
        }
    }

    /// Makes the context current on this thread until the guard drops. One query if it already is.
    pub fn enter(&self) -> Result<ContextGuard> {
        let driver = self.driver();
        let mut current = Handle::NULL;
        // SAFETY: the output is a local.
        unsafe { driver.cuCtxGetCurrent(&mut current)? };
        let previous = (current != self.context()).then_some(current);
        if previous.is_some() {
            // SAFETY: the context is retained.
            unsafe { driver.cuCtxSetCurrent(self.context())? };
        }
        Ok(ContextGuard { driver, previous, on_one_thread: PhantomData })
    }

    /// Waits for all work in the context. Not allowed while any of its streams captures.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: takes no arguments.
        self.relaxed(|driver| unsafe { driver.cuCtxSynchronize() })
    }

    pub(crate) fn driver(&self) -> &'static Driver {
        self.0.driver
    }

    pub(crate) fn context(&self) -> Handle {
        self.0.context
    }

    pub(crate) fn location(&self) -> Location {
        Location { kind: CU_MEM_LOCATION_TYPE_DEVICE, id: self.0.id }
    }

    /// Runs `calls` in the context, and under [`RelaxedCapture`].
    pub(crate) fn relaxed<T>(&self, calls: impl FnOnce(&Driver) -> Result<T>) -> Result<T> {
        let _context = self.enter()?;
        let _relaxed = RelaxedCapture::new()?;
        calls(self.driver())
    }
}

fn attribute(driver: &Driver, device: i32, which: u32) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the output is a local.
    unsafe { driver.cuDeviceGetAttribute(&mut value, which, device)? };
    Ok(value as u32)
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {} ({})", self.ordinal(), self.name())
    }
}

/// Gives the thread back the context it had before [`Device::enter`]. Dropping it never blocks.
#[must_use = "the context is current only while the guard lives"]
pub struct ContextGuard {
    driver: &'static Driver,
    previous: Option<Handle>,
    on_one_thread: PhantomData<*const ()>,
}

impl Drop for ContextGuard {
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            // SAFETY: the handle was current on this thread; null leaves it without a context, as it was.
            let _ = unsafe { self.driver.cuCtxSetCurrent(previous) };
        }
    }
}
