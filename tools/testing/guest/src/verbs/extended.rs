// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Thread domains, and posting with the `ibv_wr_*` functions.

use std::{ptr, sync::Arc};

use super::{check, destroyed, sys, Device, Handle, Pd, Qp, Result, Sge};

pub struct Td {
    handle: Handle<sys::ibv_td>,
    _device: Arc<Device>,
}

impl Drop for Td {
    fn drop(&mut self) {
        // SAFETY: Its parent domain holds it, and so has gone.
        destroyed("thread domain", unsafe {
            sys::ibv_dealloc_td(self.handle.0)
        });
    }
}

impl Pd {
    /// A parent domain with a thread domain of its own. Use its QPs from one thread only.
    pub fn for_one_thread(pd: &Arc<Self>) -> Result<Arc<Self>> {
        let context = pd.device.0 .0;
        let td = Td {
            // SAFETY: The context is live, and the attributes last for the call.
            handle: Handle::new(unsafe { sys::ibv_alloc_td(context, &mut Default::default()) })?,
            _device: pd.device.clone(),
        };
        let mut init = sys::ibv_parent_domain_init_attr {
            pd: pd.handle.0,
            td: td.handle.0,
            ..Default::default()
        };
        Ok(Arc::new(Self {
            // SAFETY: All that `init` names is live, and is kept so.
            handle: Handle::new(unsafe { sys::ibv_alloc_parent_domain(context, &mut init) })?,
            parts: Some((pd.clone(), td)),
            device: pd.device.clone(),
        }))
    }

    /// Tries to free a parent domain that has queues, then its PD and its thread domain.
    pub fn free_while_in_use(self: &Arc<Self>, _user: &Qp) -> Option<[Result<()>; 3]> {
        let (pd, td) = self.parts.as_ref()?;
        // SAFETY: Each is live, and is in use, so that it stays so.
        Some(unsafe {
            [
                sys::ibv_dealloc_pd(self.handle.0),
                sys::ibv_dealloc_pd(pd.handle.0),
                sys::ibv_dealloc_td(td.handle.0),
            ]
            .map(check)
        })
    }
}

/// The data of a request.
pub enum Data<'a> {
    List(&'a [Sge]),
    Inline(&'a [&'a [u8]]),
}

/// The requests since `ibv_wr_start()`. Dropping it aborts them.
pub struct Batch<'a>(*mut sys::ibv_qp_ex, std::marker::PhantomData<&'a Qp>);

impl Qp {
    /// Starts a batch on a QP from [`Qp::extended`].
    pub fn batch(&self) -> Result<Batch<'_>> {
        self.connected_sender()?;
        // SAFETY: The QP is live.
        let qp = Handle::new(unsafe { sys::ibv_qp_to_qp_ex(self.handle.0) })?.0;
        // SAFETY: It has these functions.
        unsafe { sys::ibv_wr_start(qp) };
        Ok(Batch(qp, std::marker::PhantomData))
    }
}

impl Batch<'_> {
    pub fn send(&mut self, wr_id: u64, data: Data<'_>) {
        // SAFETY: The batch has started, and each list lasts for its call.
        unsafe {
            ((*self.0).wr_id, (*self.0).wr_flags) = (wr_id, 0);
            sys::ibv_wr_send(self.0);
            match data {
                Data::List([only]) => {
                    sys::ibv_wr_set_sge(self.0, only.lkey, only.addr, only.length)
                }
                Data::List(sges) => sys::ibv_wr_set_sge_list(self.0, sges.len(), sges.as_ptr()),
                Data::Inline(pieces) => {
                    let buffers = Vec::from_iter(pieces.iter().map(|piece| sys::ibv_data_buf {
                        addr: piece.as_ptr().cast_mut().cast(),
                        length: piece.len(),
                    }));
                    sys::ibv_wr_set_inline_data_list(self.0, buffers.len(), buffers.as_ptr());
                }
            }
        }
    }

    pub fn complete(mut self) -> Result<()> {
        // SAFETY: The batch has started, and is not used again.
        check(unsafe { sys::ibv_wr_complete(std::mem::replace(&mut self.0, ptr::null_mut())) })
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: The batch has started, and has not ended.
            unsafe { sys::ibv_wr_abort(self.0) };
        }
    }
}
