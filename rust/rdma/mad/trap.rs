// SPDX-License-Identifier: GPL-2.0

//! Send-only MAD agents, through which a provider forwards its device's traps.

use crate::{
    bindings,
    port, //
};
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    new_mutex,
    prelude::*,
    sync::Mutex,
    types::ScopeGuard, //
};

/// The bytes of one MAD.
type Payload = [u8; size_of::<bindings::ib_mad>()];

/// An agent that sends from QP0 or QP1 of a port.
///
/// # Invariants
///
/// This owns `raw`, which is registered with [`send_done`] as its handler.
struct Agent {
    raw: NonNull<bindings::ib_mad_agent>,
    port: u8,
    qp_num: u32,
}

// SAFETY: An agent may be used and unregistered from any thread.
unsafe impl Send for Agent {}

impl Agent {
    /// # Safety
    ///
    /// `device` is a client's device, and the agent is dropped before that client has left it.
    unsafe fn new(device: *mut bindings::ib_device, port: u8, qp_num: u32) -> Result<Self> {
        let qp_type = match qp_num {
            0 => bindings::IB_QPT_SMI,
            _ => bindings::IB_QPT_GSI,
        };
        // SAFETY: The device is valid, and an agent that receives nothing needs no more than this.
        let raw = from_err_ptr(unsafe {
            bindings::ib_register_mad_agent(
                device,
                port.into(),
                qp_type,
                ptr::null_mut(),
                0,
                Some(send_done),
                None,
                ptr::null_mut(),
                0,
            )
        })?;
        // INVARIANT: The agent has just been registered.
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENODEV)?,
            port,
            qp_num,
        })
    }

    fn send(&self, dlid: u16, sl: u8, mad: &Payload) -> Result {
        let agent = self.raw.as_ptr();
        // SAFETY: The agent is registered, and the lengths are those of an ordinary MAD.
        let buffer = from_err_ptr(unsafe {
            bindings::ib_create_send_mad(
                agent,
                self.qp_num,
                0,
                0,
                bindings::IB_MGMT_MAD_HDR as c_int,
                bindings::IB_MGMT_MAD_DATA as c_int,
                bindings::GFP_KERNEL,
                bindings::IB_MGMT_BASE_VERSION as u8,
            )
        })?;
        // SAFETY: The guard runs only if the buffer is not posted.
        let unposted = ScopeGuard::new(move || unsafe { release(buffer) });

        let mut path = bindings::rdma_ah_attr {
            sl,
            port_num: self.port.into(),
            type_: bindings::RDMA_AH_ATTR_TYPE_IB,
            ..Default::default()
        };
        path.__bindgen_anon_1.ib.dlid = dlid;
        // SAFETY: The buffer is ours and holds one MAD, and the agent's QP has a PD. Once posted,
        // the buffer and its address handle are left to `send_done`.
        unsafe {
            (*buffer).mad.cast::<Payload>().write(*mad);
            (*buffer).ah = from_err_ptr(bindings::rdma_create_ah(
                (*(*agent).qp).pd,
                &raw mut path,
                bindings::RDMA_CREATE_AH_SLEEPABLE,
            ))?;
            to_result(bindings::ib_post_send_mad(buffer, ptr::null_mut()))?;
        }
        unposted.dismiss();
        Ok(())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // SAFETY: This owns the agent. The call waits until its buffers have been released.
        unsafe { bindings::ib_unregister_mad_agent(self.raw.as_ptr()) };
    }
}

/// Frees a buffer and its address handle, if it has one.
///
/// # Safety
///
/// `buffer` is from [`Agent::send`], and nothing uses it any more.
unsafe fn release(buffer: *mut bindings::ib_mad_send_buf) {
    // SAFETY: By the safety requirements. The buffer goes last, as it holds the agent and so the
    // address handle's PD.
    unsafe {
        if !(*buffer).ah.is_null() {
            bindings::rdma_destroy_ah_user((*buffer).ah, 0, ptr::null_mut());
        }
        bindings::ib_free_send_mad(buffer);
    }
}

/// # Safety
///
/// Only the MAD layer calls this, as the send handler of an [`Agent`].
unsafe extern "C" fn send_done(_: *mut bindings::ib_mad_agent, wc: *mut bindings::ib_mad_send_wc) {
    // SAFETY: The MAD layer is handing the buffer back.
    unsafe { release((*wc).send_buf) };
}

/// The agents of a device, which exist while this crate's `ib_client` is added to it.
#[pin_data]
pub(crate) struct TrapAgents {
    #[pin]
    agents: Mutex<KVec<Agent>>,
}

impl TrapAgents {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            agents <- new_mutex!(KVec::new(), "rdma::TrapAgents"),
        })
    }

    /// Registers an agent on each management QP of `device`.
    ///
    /// # Safety
    ///
    /// `device` is a client's device, and that client calls [`Self::unregister`] before leaving it.
    pub(crate) unsafe fn register(&self, device: *mut bindings::ib_device) -> Result {
        let mut agents = KVec::new();
        for port in 1..=u8::MAX {
            // SAFETY: A device that has clients is registered.
            let Ok(immutable) = (unsafe { port::immutable(device, port.into()) }) else {
                break;
            };
            if immutable.core_cap_flags & bindings::RDMA_CORE_CAP_IB_SMI != 0 {
                for qp_num in [0, 1] {
                    // SAFETY: By the safety requirements.
                    agents.push(unsafe { Agent::new(device, port, qp_num) }?, GFP_KERNEL)?;
                }
            }
        }
        *self.agents.lock() = agents;
        Ok(())
    }

    pub(crate) fn unregister(&self) {
        let agents = core::mem::take(&mut *self.agents.lock());
        // Dropped without the lock: it waits for the port's work, which may be forwarding a trap.
        drop(agents);
    }

    pub(super) fn send(&self, port: u8, dlid: u16, sl: u8, mad: &Payload) -> Result {
        let [_base_version, class, ..] = *mad;
        let qp_num = match u32::from(class) {
            // Posting a directed-route SMP would call `process_mad` again, under the lock.
            bindings::IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE => return Err(EINVAL),
            bindings::IB_MGMT_CLASS_SUBN_LID_ROUTED => 0,
            _ => 1,
        };

        let agents = self.agents.lock();
        let agent = agents
            .iter()
            .find(|agent| (agent.port, agent.qp_num) == (port, qp_num));
        agent.ok_or(ENODEV)?.send(dlid, sl, mad)
    }
}
