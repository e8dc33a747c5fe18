// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Receive work queues, their indirection tables, and the QPs that spread frames over those.

use std::ffi::{c_int, c_void, CString};
use std::{ptr, sync::Arc};

use nix::errno::Errno;
use nix::libc::{dlclose, dlopen, dlsym, RTLD_LAZY, RTLD_NOLOAD};

use super::request::receive_request;
use super::{check, destroyed, sys, Cq, Device, Handle, Pd, Qp, Result, Sge};

impl Device {
    /// Has the next so many work queues suit one table. libmlx4 must be told, and ours need not be.
    pub fn expect_wqs(&self, count: u32) -> Result<()> {
        const LOG_WQS_RANGE_SIZE: c_int = 0;
        type Set = unsafe extern "C" fn(*mut sys::ibv_context, c_int, *mut c_void) -> c_int;
        let provider = self.provider()?;
        if !provider.contains("libmlx4") {
            return Ok(());
        }
        // Linking to it would make it the provider of every case.
        let path = CString::new(provider).map_err(|_| Errno::EINVAL)?;
        let mut log = count.ilog2() as u8;
        // SAFETY: The library stays loaded for the context, and has a function of that name and type.
        unsafe {
            let library = Handle::new(dlopen(path.as_ptr(), RTLD_LAZY | RTLD_NOLOAD))?;
            let set = Handle::new(dlsym(library.0, c"mlx4dv_set_context_attr".as_ptr()));
            dlclose(library.0);
            let set = std::mem::transmute::<*mut c_void, Set>(set?.0);
            check(set(self.0 .0, LOG_WQS_RANGE_SIZE, (&raw mut log).cast()))
        }
    }
}

pub struct Wq {
    handle: Handle<sys::ibv_wq>,
    pub cq: Arc<Cq>,
    _pd: Arc<Pd>,
}

impl Wq {
    /// Makes a queue in the RESET state.
    pub fn new(pd: &Arc<Pd>, cq: &Arc<Cq>, max_wr: u32, create_flags: u32) -> Result<Arc<Self>> {
        let mut init = sys::ibv_wq_init_attr {
            wq_type: sys::IBV_WQT_RQ,
            max_wr,
            max_sge: 1,
            pd: pd.handle.0,
            cq: cq.handle.0,
            comp_mask: sys::IBV_WQ_INIT_ATTR_FLAGS,
            create_flags,
            ..Default::default()
        };
        Ok(Arc::new(Self {
            // SAFETY: The PD and the CQ are live, and are kept so.
            handle: Handle::new(unsafe { sys::ibv_create_wq(pd.device.0 .0, &mut init) })?,
            cq: cq.clone(),
            _pd: pd.clone(),
        }))
    }

    pub fn number(&self) -> u32 {
        // SAFETY: The queue is live.
        unsafe { (*self.handle.0).wq_num }
    }

    pub fn move_to(&self, wq_state: sys::ibv_wq_state) -> Result<()> {
        let mut attr = sys::ibv_wq_attr {
            attr_mask: sys::IBV_WQ_ATTR_STATE,
            wq_state,
            ..Default::default()
        };
        // SAFETY: The queue is live, and the attributes last for the call.
        check(unsafe { sys::ibv_modify_wq(self.handle.0, &mut attr) })
    }

    pub fn receive(&self, wr_id: u64, sges: &[Sge]) -> Result<()> {
        let mut wr = receive_request(wr_id, sges);
        // SAFETY: The queue is live, and `wr` points to `sges`, which is only read.
        check(unsafe { sys::ibv_post_wq_recv(self.handle.0, &mut wr, &mut ptr::null_mut()) })
    }
}

impl Drop for Wq {
    fn drop(&mut self) {
        // SAFETY: Every table holds an `Arc`, so none is left.
        destroyed("work queue", unsafe { sys::ibv_destroy_wq(self.handle.0) });
    }
}

pub struct Table {
    handle: Handle<sys::ibv_rwq_ind_table>,
    _wqs: Vec<Arc<Wq>>,
}

impl Table {
    /// `EINVAL` unless the number of `wqs` is a power of two.
    pub fn new(device: &Device, wqs: &[Arc<Wq>]) -> Result<Arc<Self>> {
        if !wqs.len().is_power_of_two() {
            return Err(Errno::EINVAL);
        }
        let mut entries = Vec::from_iter(wqs.iter().map(|wq| wq.handle.0));
        let mut init = sys::ibv_rwq_ind_table_init_attr {
            log_ind_tbl_size: wqs.len().ilog2(),
            ind_tbl: entries.as_mut_ptr(),
            comp_mask: 0,
        };
        Ok(Arc::new(Self {
            // SAFETY: There are that many entries. Their queues are live, and are kept so.
            handle: Handle::new(unsafe { sys::ibv_create_rwq_ind_table(device.0 .0, &mut init) })?,
            _wqs: wqs.to_vec(),
        }))
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        // SAFETY: Every QP holds an `Arc`, so none is left.
        destroyed("indirection table", unsafe {
            sys::ibv_destroy_rwq_ind_table(self.handle.0)
        });
    }
}

impl Qp {
    /// Makes a QP in the RESET state that spreads frames by the Toeplitz hash of `fields`.
    pub fn spreading(
        pd: &Arc<Pd>,
        table: &Arc<Table>,
        fields: u32,
        mut key: [u8; 40],
    ) -> Result<Self> {
        let mut init = sys::ibv_qp_init_attr_ex {
            comp_mask: sys::IBV_QP_INIT_ATTR_PD
                | sys::IBV_QP_INIT_ATTR_IND_TABLE
                | sys::IBV_QP_INIT_ATTR_RX_HASH,
            qp_type: sys::IBV_QPT_RAW_PACKET,
            pd: pd.handle.0,
            rwq_ind_tbl: table.handle.0,
            rx_hash_conf: sys::ibv_rx_hash_conf {
                rx_hash_function: sys::IBV_RX_HASH_FUNC_TOEPLITZ as u8,
                rx_hash_key_len: key.len() as u8,
                rx_hash_key: key.as_mut_ptr(),
                rx_hash_fields_mask: fields.into(),
            },
            ..Default::default()
        };
        // SAFETY: The PD and the table are live, and are kept so. The key lasts for the call.
        let handle = Handle::new(unsafe { sys::ibv_create_qp_ex(pd.device.0 .0, &mut init) })?;
        Ok(Self::without_queues(
            handle,
            Arc::new((pd.clone(), table.clone())),
        ))
    }
}
