#pragma once

#include "protocol/upstream/deferred_tools.h"
