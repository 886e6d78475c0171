#pragma once

#include "semantic_cache/matcher.h"
