//! Fuzzes [`kindred_fuzz::head`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(head);
