//! The steps by which a tool's documentation is shortened, from complete to little more than its
//! name.

/// The limits on a signature at one step of shortening. A depth counts objects within objects, and
/// a number of fields applies to the outermost object.
#[derive(Clone, Copy)]
pub struct Brevity {
    pub parameters: usize,
    pub input_depth: usize,
    pub input_fields: usize,
    pub output_depth: usize,
    pub output_fields: usize,
    pub choices: usize,
    pub description_chars: usize,
    /// Whether an object whose fields are all optional is written as `Partial[{…}]`, instead of
    /// marking each field.
    pub uses_partial: bool,
    /// Whether optional parameters are shown with their types, or only by name.
    pub types_optional_parameters: bool,
}

pub const WHOLE: Brevity = Brevity {
    parameters: usize::MAX,
    input_depth: 2,
    input_fields: 100,
    output_depth: 2,
    output_fields: 100,
    choices: 12,
    description_chars: 200,
    uses_partial: false,
    types_optional_parameters: true,
};
const FLAT_OUTPUT: Brevity = Brevity { output_depth: 1, ..WHOLE };
const COMPACT: Brevity = Brevity { uses_partial: true, ..FLAT_OUTPUT };
const FLAT: Brevity = Brevity { input_depth: 1, ..COMPACT };
const MAIN_FIELDS: Brevity = Brevity { output_fields: 16, ..FLAT };
const FEW_FIELDS: Brevity = Brevity {
    input_fields: 16,
    output_fields: 8,
    choices: 4,
    description_chars: 120,
    ..MAIN_FIELDS
};
const NAMES: Brevity = Brevity { types_optional_parameters: false, ..FEW_FIELDS };
const FEW_NAMES: Brevity =
    Brevity { parameters: 12, input_fields: 8, output_fields: 4, description_chars: 80, ..NAMES };
const FEWEST_NAMES: Brevity =
    Brevity { parameters: 6, input_fields: 4, description_chars: 60, ..FEW_NAMES };
const NO_OUTPUT: Brevity = Brevity { output_depth: 0, output_fields: 1, ..FEWEST_NAMES };
const LEAST: Brevity =
    Brevity { parameters: 4, input_depth: 0, choices: 2, description_chars: 40, ..NO_OUTPUT };

/// The steps of shortening, mildest first. Inner fields are dropped before outer ones, and a tool's
/// return type is shortened before its parameters.
#[rustfmt::skip]
pub const STEPS: [Brevity; 11] = [
    WHOLE, FLAT_OUTPUT, COMPACT, FLAT, MAIN_FIELDS,
    FEW_FIELDS, NAMES, FEW_NAMES, FEWEST_NAMES, NO_OUTPUT, LEAST,
];
/// The index of the last step that keeps all of the input and the outermost fields of the output.
pub const LAST_FULL_STEP: usize = 2;
/// The index of the last step that keeps every parameter with its type.
pub const LAST_SUMMARY_STEP: usize = 4;
