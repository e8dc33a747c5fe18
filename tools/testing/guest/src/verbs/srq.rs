// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shared receive queues, and the XRC domains that they can belong to.

use std::{fs::File, os::fd::AsRawFd, ptr, sync::Arc};

use nix::libc::O_CREAT;

use super::{check, destroyed, request::receive_request, sys, Cq, Device, Handle, Pd, Result, Sge};

pub struct Xrcd {
    pub(super) handle: Handle<sys::ibv_xrcd>,
    pub(super) device: Arc<Device>,
}

impl Xrcd {
    /// Opens the domain that `file` stands for, or else a private one.
    pub fn open(device: &Arc<Device>, file: Option<&File>) -> Result<Arc<Self>> {
        let mut init = sys::ibv_xrcd_init_attr {
            comp_mask: sys::IBV_XRCD_INIT_ATTR_FD | sys::IBV_XRCD_INIT_ATTR_OFLAGS,
            fd: file.map_or(-1, File::as_raw_fd),
            oflags: O_CREAT,
        };
        Ok(Arc::new(Self {
            // SAFETY: The context is live, and `init` lasts for the call.
            handle: Handle::new(unsafe { sys::ibv_open_xrcd(device.0 .0, &mut init) })?,
            device: device.clone(),
        }))
    }
}

impl Drop for Xrcd {
    fn drop(&mut self) {
        // SAFETY: Every child holds an `Arc`, so none is left.
        destroyed("XRC domain", unsafe { sys::ibv_close_xrcd(self.handle.0) });
    }
}

pub struct Srq {
    pub(super) handle: Handle<sys::ibv_srq>,
    pub(super) pd: Arc<Pd>,
    _xrc: Option<(Arc<Xrcd>, Arc<Cq>)>,
}

fn sizes(depth: u32) -> sys::ibv_srq_attr {
    sys::ibv_srq_attr {
        max_wr: depth,
        max_sge: 1,
        srq_limit: 0,
    }
}

impl Srq {
    pub fn new(pd: &Arc<Pd>, depth: u32) -> Result<Arc<Self>> {
        let mut init = sys::ibv_srq_init_attr {
            srq_context: ptr::null_mut(),
            attr: sizes(depth),
        };
        Ok(Arc::new(Self {
            // SAFETY: The PD is live, and `init` is writable.
            handle: Handle::new(unsafe { sys::ibv_create_srq(pd.handle.0, &mut init) })?,
            pd: pd.clone(),
            _xrc: None,
        }))
    }

    /// Makes an SRQ that XRC senders name by its number, and that completes on `cq`.
    pub fn in_domain(pd: &Arc<Pd>, xrcd: &Arc<Xrcd>, cq: &Arc<Cq>, depth: u32) -> Result<Self> {
        let mut init = sys::ibv_srq_init_attr_ex {
            attr: sizes(depth),
            comp_mask: sys::IBV_SRQ_INIT_ATTR_TYPE
                | sys::IBV_SRQ_INIT_ATTR_PD
                | sys::IBV_SRQ_INIT_ATTR_XRCD
                | sys::IBV_SRQ_INIT_ATTR_CQ,
            srq_type: sys::IBV_SRQT_XRC,
            pd: pd.handle.0,
            xrcd: xrcd.handle.0,
            cq: cq.handle.0,
            ..Default::default()
        };
        Ok(Self {
            // SAFETY: All that `init` names is live, and is kept so.
            handle: Handle::new(unsafe { sys::ibv_create_srq_ex(pd.device.0 .0, &mut init) })?,
            pd: pd.clone(),
            _xrc: Some((xrcd.clone(), cq.clone())),
        })
    }

    pub fn number(&self) -> Result<u32> {
        let mut number = 0;
        // SAFETY: The SRQ is live, and `number` is writable.
        check(unsafe { sys::ibv_get_srq_num(self.handle.0, &mut number) })?;
        Ok(number)
    }

    pub fn query(&self) -> Result<sys::ibv_srq_attr> {
        let mut attr = sys::ibv_srq_attr::default();
        // SAFETY: The SRQ is live, and `attr` is writable.
        check(unsafe { sys::ibv_query_srq(self.handle.0, &mut attr) })?;
        Ok(attr)
    }

    fn modify(&self, mut attr: sys::ibv_srq_attr, mask: u32) -> Result<()> {
        // SAFETY: The SRQ is live, and `attr` is writable.
        check(unsafe { sys::ibv_modify_srq(self.handle.0, &mut attr, mask as i32) })
    }

    pub fn grow(&self, depth: u32) -> Result<()> {
        self.modify(sizes(depth), sys::IBV_SRQ_MAX_WR)
    }

    pub fn grow_with_limit(&self, depth: u32, srq_limit: u32) -> Result<()> {
        let attr = sys::ibv_srq_attr {
            srq_limit,
            ..sizes(depth)
        };
        self.modify(attr, sys::IBV_SRQ_MAX_WR | sys::IBV_SRQ_LIMIT)
    }

    pub fn set_limit(&self, srq_limit: u32) -> Result<()> {
        let attr = sys::ibv_srq_attr {
            srq_limit,
            ..Default::default()
        };
        self.modify(attr, sys::IBV_SRQ_LIMIT)
    }

    pub fn receive(&self, wr_id: u64, sges: &[Sge]) -> Result<()> {
        let mut wr = receive_request(wr_id, sges);
        // SAFETY: The SRQ is live, and `wr` points to `sges`, which is only read.
        check(unsafe { sys::ibv_post_srq_recv(self.handle.0, &mut wr, &mut ptr::null_mut()) })
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        // SAFETY: Every QP holds an `Arc`, so none is left.
        destroyed("SRQ", unsafe { sys::ibv_destroy_srq(self.handle.0) });
    }
}
