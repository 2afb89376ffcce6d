//! Fuzzes [`kindred_fuzz::entity`].

#![cfg_attr(fuzzing, no_main)]

kindred_fuzz::target!(entity);
