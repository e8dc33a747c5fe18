// SPDX-License-Identifier: GPL-2.0

//! Showing an instance to user space, and passing its commands on to a driver.

use super::{
    instance::{
        Commands,
        Devlink,
        Locked,
        PortType,
        Private, //
    },
    param::Param, //
};
use crate::{
    bindings,
    extack::Extack, //
};
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Release, //
        },
        Arc, //
    }, //
};

/// What a driver does for devlink. Each call may sleep, and holds the instance's lock.
pub trait Operations: Sized + Send + Sync + 'static {
    /// Its parameters, no two of which have one name.
    const PARAMS: &'static [Param<Self>];

    /// Gives port `number` a type.
    fn set_port_type(&self, number: u32, wanted: PortType) -> Result;

    /// Stops the device and drops each claim on its ports. After an error it goes on as it was.
    fn reload_down(&self) -> Result;

    /// Starts the device again, once each parameter has been given its value for the reload.
    fn reload_up(&self) -> Result;
}

struct Shared<T> {
    driver: T,
    /// One for each of the driver's parameters.
    params: KVec<bindings::devlink_param>,
    devlink: Arc<Devlink>,
}

// SAFETY: The pointers in `params` are to constants.
unsafe impl<T: Send> Send for Shared<T> {}

// SAFETY: The same, and nothing writes to `params`.
unsafe impl<T: Sync> Sync for Shared<T> {}

impl<T: Operations> Shared<T> {
    fn new(devlink: &Arc<Devlink>, driver: T) -> Result<KBox<Self>> {
        let mut params = KVec::new();
        for (index, param) in (0..).zip(T::PARAMS) {
            let mut raw = param.name.to_raw(index);
            raw.supported_cmodes = 1 << bindings::DEVLINK_PARAM_CMODE_DRIVERINIT;
            raw.validate = Some(Self::validate);
            if param.at_runtime {
                raw.supported_cmodes |= 1 << bindings::DEVLINK_PARAM_CMODE_RUNTIME;
                raw.get = Some(Self::get);
                raw.set = Some(Self::set);
            }
            params.push(raw, GFP_KERNEL)?;
        }
        let this = Self {
            driver,
            params,
            devlink: devlink.clone(),
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    fn params(&self) -> impl Iterator<Item = (u32, &'static Param<T>)> + '_ {
        self.params.iter().map(|raw| raw.id).zip(T::PARAMS)
    }

    /// Calls `command` with the driver of `raw`, and its parameter `id`.
    ///
    /// # Safety
    ///
    /// `raw` has the parameters of a `Registration<T>`, and this thread holds its lock.
    unsafe fn with_param(
        raw: *mut bindings::devlink,
        id: u32,
        command: impl FnOnce(&T, &Param<T>) -> Result,
    ) -> c_int {
        // SAFETY: By the safety requirements, the private area points to a `Shared<T>`.
        let this = unsafe { &*(*bindings::devlink_priv(raw).cast::<Private>()).cast::<Self>() };
        from_result(|| {
            let (_, param) = this.params().find(|it| it.0 == id).ok_or(EINVAL)?;
            command(&this.driver, param).map(|()| 0)
        })
    }

    /// # Safety
    ///
    /// It is called by devlink, for one of `params`.
    unsafe extern "C" fn get(
        raw: *mut bindings::devlink,
        id: u32,
        context: *mut bindings::devlink_param_gset_ctx,
        _: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: devlink holds the lock, and `context` is the output.
        unsafe {
            Self::with_param(raw, id, |driver, param| {
                param
                    .name
                    .write(&raw mut (*context).val, (param.get)(driver));
                Ok(())
            })
        }
    }

    /// # Safety
    ///
    /// It is called by devlink, for one of `params`.
    unsafe extern "C" fn set(
        raw: *mut bindings::devlink,
        id: u32,
        context: *mut bindings::devlink_param_gset_ctx,
        _: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: devlink holds the lock, and has checked the value's type.
        unsafe {
            Self::with_param(raw, id, |driver, param| {
                (param.set)(driver, param.name.read(&raw const (*context).val))
            })
        }
    }

    /// # Safety
    ///
    /// It is called by devlink, for one of `params`.
    unsafe extern "C" fn validate(
        raw: *mut bindings::devlink,
        id: u32,
        value: *mut bindings::devlink_param_value,
        extack: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: devlink holds the lock, and has checked the value's type. `extack` is the request's.
        unsafe {
            Self::with_param(raw, id, |_, param| {
                let verdict = (param.check)(param.name.read(value));
                verdict.map_err(|why| Extack::from_raw(extack).refuse(EINVAL, why))
            })
        }
    }
}

impl<T: Operations> Commands for Shared<T> {
    fn set_port_type(&self, number: u32, wanted: PortType) -> Result {
        self.driver.set_port_type(number, wanted)
    }

    fn reload_down(&self, locked: &Locked<'_>) -> Result {
        self.driver.reload_down()?;
        locked.remove_ports(&self.devlink).inspect_err(|_| {
            let _ = locked.add_ports(&self.devlink);
            let _ = self.driver.reload_up();
        })
    }

    fn reload_up(&self, locked: &Locked<'_>) -> Result {
        let mut outcome = locked.add_ports(&self.devlink);
        for (id, param) in self.params() {
            let mut raw = bindings::devlink_param_value::default();
            // SAFETY: The lock is held, and the parameter is registered with a value for reloads.
            let value = unsafe {
                bindings::devl_param_driverinit_value_get(locked.as_raw(), id, &mut raw);
                param.name.read(&raw)
            };
            if value != (param.get)(&self.driver) {
                outcome = outcome.and((param.set)(&self.driver, value));
                // SAFETY: The same.
                unsafe { bindings::devl_param_value_changed(locked.as_raw(), id) };
            }
        }
        // Even after an error, so that the device does not stay down.
        outcome.and(self.driver.reload_up())
    }
}

/// Shows an instance to user space. Dropping it waits for a command that is in progress.
///
/// # Invariants
///
/// The instance is registered with the parameters of the `Shared`, to which its private area points.
pub struct Registration<T: Operations>(KBox<Shared<T>>);

impl<T: Operations> Registration<T> {
    /// Hold no lock here that `driver` takes. `EBUSY` if the instance is registered already.
    pub fn new(devlink: &Arc<Devlink>, driver: T) -> Result<Self> {
        let shared = Shared::new(devlink, driver)?;
        if devlink.is_taken.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        let register = |locked: &Locked<'_>| -> Result {
            let (raw, params) = (locked.as_raw(), &shared.params);
            // SAFETY: The lock is held, and the instance is not registered, so nothing reads its
            // private area. The box stays in place until all of this is undone.
            unsafe {
                *bindings::devlink_priv(raw).cast::<Private>() = &*shared;
                to_result(bindings::devl_params_register(
                    raw,
                    params.as_ptr(),
                    params.len(),
                ))?;
                for (id, param) in shared.params() {
                    let mut value = bindings::devlink_param_value::default();
                    param.name.write(&mut value, (param.get)(&shared.driver));
                    bindings::devl_param_driverinit_value_set(raw, id, &mut value);
                }
                bindings::devl_register(raw);
            }
            Ok(())
        };
        devlink
            .with_lock(register)
            .inspect_err(|_| devlink.is_taken.store(false, Release))?;
        // INVARIANT: Done above.
        Ok(Self(shared))
    }
}

impl<T: Operations> Drop for Registration<T> {
    fn drop(&mut self) {
        let Shared {
            params, devlink, ..
        } = &*self.0;
        // SAFETY: The lock is held, and by the invariant both are registered.
        devlink.with_lock(|locked| unsafe {
            bindings::devl_unregister(locked.as_raw());
            bindings::devl_params_unregister(locked.as_raw(), params.as_ptr(), params.len());
        });
        devlink.is_taken.store(false, Release);
    }
}
