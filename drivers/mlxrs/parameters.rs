// SPDX-License-Identifier: GPL-2.0

//! The module parameters.

support::module_parameters! {
    auto_bind: bool as "bool" = true,
        "Bind every adapter that has no driver, and not only those whose driver_override is mlxrs";
    log_mtt_entries: u8 as "byte" = 0,
        "Log2 of the pages that can be registered at once, from 12 to 31 (0: to suit the machine)";
    srq_resize: bool as "bool" = false,
        "Let kernel SRQs grow on ConnectX, by a command that no card has been seen to run";
    tune_pci: bool as "bool" = false,
        "Raise the size of the adapter's PCI reads from what the BIOS has set to the largest";
}
