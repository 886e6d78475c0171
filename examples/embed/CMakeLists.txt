cmake_minimum_required(VERSION 3.20)
project(embed LANGUAGES CXX)

find_package(reprise 0.1 REQUIRED)
add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE reprise::reprise)
