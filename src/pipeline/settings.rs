//! One declaration of a stage's settings gives its Rust type, its config keys and its reference.

use super::{Raw, Value};

/// Where settings are read from. It keeps the errors, so that all of them can be shown at once.
pub(crate) trait Keys {
    /// The key's value, or `None` if it is absent or bad.
    fn take<T: Value>(&mut self, key: &'static str, required: bool) -> Option<T>;
}

/// One key's entry in the reference, which a test writes.
#[cfg(test)]
pub(crate) struct KeyDoc {
    pub(crate) name: &'static str,
    pub(crate) doc: &'static str,
    pub(crate) expected: String,
    pub(crate) required: bool,
    pub(crate) default: Option<Raw>,
}

/// A struct declared with [`settings!`].
pub(crate) trait Settings: Sized {
    #[cfg(test)]
    const DOC: &'static str;
    #[cfg(test)]
    fn keys() -> Vec<KeyDoc>;
    /// Each key, with its value unless that is left out.
    fn values(&self) -> Vec<(&'static str, Option<Raw>)>;
    /// A bad optional key falls back to its default, so that checking can go on.
    fn read(keys: &mut impl Keys) -> Option<Self>;

    /// `None` if some key is required.
    #[cfg(test)]
    fn defaults() -> Option<Self> {
        struct NoKeys;
        impl Keys for NoKeys {
            fn take<T: Value>(&mut self, _: &'static str, _: bool) -> Option<T> {
                None
            }
        }
        Self::read(&mut NoKeys)
    }
}

/// Declares a settings struct. Keys in parentheses are required; those in braces have defaults.
///
/// A `pub` struct also gets `new`, which takes the required keys, and a setter for each other key.
macro_rules! settings {
    (
        $(#[doc = $doc:literal])+
        pub struct $name:ident($($(#[doc = $needed_doc:literal])+ $needed:ident: $needed_type:ty,)*) {
            $($(#[doc = $key_doc:literal])+ $key:ident: $key_type:ty = $default:expr,)*
        }
    ) => {
        $crate::pipeline::settings! {
            @declare $(#[doc = $doc])+
            pub $name($($(#[doc = $needed_doc])+ $needed: $needed_type,)*) {
                $($(#[doc = $key_doc])+ $key: $key_type = $default,)*
            }
        }

        impl $name {
            /// The given settings, and the defaults for the rest.
            #[allow(clippy::new_without_default, reason = "one way to make every stage")]
            pub fn new($($needed: impl Into<$needed_type>),*) -> Self {
                Self::with_defaults($($needed.into()),*)
            }

            $(
                $(#[doc = $key_doc])+
                #[must_use]
                pub fn $key(mut self, value: impl Into<$key_type>) -> Self {
                    self.$key = value.into();
                    self
                }
            )*
        }
    };
    ($(#[doc = $doc:literal])+ pub(crate) struct $name:ident $($rest:tt)+) => {
        $crate::pipeline::settings! { @declare $(#[doc = $doc])+ pub(crate) $name $($rest)+ }
    };
    (
        @declare $(#[doc = $doc:literal])+
        $vis:vis $name:ident($($(#[doc = $needed_doc:literal])+ $needed:ident: $needed_type:ty,)*) {
            $($(#[doc = $key_doc:literal])+ $key:ident: $key_type:ty = $default:expr,)*
        }
    ) => {
        $(#[doc = $doc])+
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        $vis struct $name {
            $(pub(crate) $needed: $needed_type,)*
            $(pub(crate) $key: $key_type,)*
        }

        impl $name {
            #[allow(dead_code, reason = "most settings come only from a config")]
            pub(crate) fn with_defaults($($needed: $needed_type),*) -> Self {
                Self { $($needed,)* $($key: $default,)* }
            }
        }

        impl $crate::pipeline::Settings for $name {
            #[cfg(test)]
            const DOC: &'static str = concat!($($doc, "\n"),+);

            fn values(&self) -> Vec<(&'static str, Option<$crate::pipeline::Raw>)> {
                vec![
                    $((stringify!($needed), $crate::pipeline::Value::to_raw(&self.$needed)),)*
                    $((stringify!($key), $crate::pipeline::Value::to_raw(&self.$key)),)*
                ]
            }

            #[cfg(test)]
            fn keys() -> Vec<$crate::pipeline::KeyDoc> {
                vec![
                    $($crate::pipeline::KeyDoc {
                        name: stringify!($needed),
                        doc: concat!($($needed_doc),+),
                        expected: <$needed_type as $crate::pipeline::Value>::expected(),
                        required: true,
                        default: None,
                    },)*
                    $($crate::pipeline::KeyDoc {
                        name: stringify!($key),
                        doc: concat!($($key_doc),+),
                        expected: <$key_type as $crate::pipeline::Value>::expected(),
                        required: false,
                        default: <$key_type as $crate::pipeline::Value>::to_raw(&$default),
                    },)*
                ]
            }

            fn read(_keys: &mut impl $crate::pipeline::Keys) -> Option<Self> {
                $(let $needed = _keys.take(stringify!($needed), true);)*
                $(let $key = _keys.take(stringify!($key), false).unwrap_or_else(|| $default);)*
                Some(Self { $($needed: $needed?,)* $($key,)* })
            }
        }
    };
}
pub(crate) use settings;
