// SPDX-License-Identifier: GPL-2.0

//! The module parameters.

support::module_parameters! {
    auto_bind: bool as "bool" = true,
        "Bind every adapter that has no driver, and not only those whose driver_override is mlxrs";
    flow_steering: bool as "bool" = false,
        "Use device-managed steering on a ConnectX with an Ethernet port, which ethtool -N needs";
    in_tree_names: bool as "bool" = false,
        "Name RDMA devices mlx4_N and mthcaN as the in-tree drivers do, and not mlxrs_N";
    log_mtt_entries: u8 as "byte" = 0,
        "Log2 of the pages that can be registered at once, from 12 to 31 (0: to suit the machine)";
    port_type_array: [u8; 2] as "array of byte" = [0, 0],
        "The protocols of ConnectX ports 1 and 2: 0 as firmware says, 1 InfiniBand, 2 Ethernet";
    srq_resize: bool as "bool" = false,
        "Let SRQs grow on ConnectX, by a command that no card has been seen to run";
    tune_pci: bool as "bool" = false,
        "Raise the size of the adapter's PCI reads from what the BIOS has set to the largest";
}
