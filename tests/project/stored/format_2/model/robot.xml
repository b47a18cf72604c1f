<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>

  <worldbody>
    <body name="rod">
      <inertial pos="0 0 -0.2" mass="1" diaginertia="0.01 0.01 0.001"/>
      <joint name="pivot" axis="0 1 0"/>
    </body>
  </worldbody>

  <actuator>
    <general joint="pivot" ctrlrange="-3 3"/>
  </actuator>
</mujoco>
